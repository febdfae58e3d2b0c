"""Where a model comes from: a PyTorch module or program, or an ONNX file. Each gives a `source.Source`."""
