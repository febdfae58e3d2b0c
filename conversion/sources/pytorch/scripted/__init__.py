"""TorchScript: its files, and a way to trace it."""
