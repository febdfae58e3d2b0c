"""Read the TensorFlow graphs that users have deployed."""
