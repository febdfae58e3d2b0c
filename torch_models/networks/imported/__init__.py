"""A network imported from an old graph: from its description to a module, and to source."""
