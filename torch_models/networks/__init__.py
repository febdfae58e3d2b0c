"""The modules that are trained: built from layers in text, or by a function of the user."""
