"""model.tflite."""
