"""Values to feed an old graph."""
