"""Run a bundle's TensorFlow.js model in Node."""
