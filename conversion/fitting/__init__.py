"""Make a model answer to the tensors that a client feeds and fetches."""
