"""The graph model of TensorFlow.js: model.json, and its weights in shards."""
