"""TensorFlow Lite's own form of a graph: its built-in operators, and its file."""
