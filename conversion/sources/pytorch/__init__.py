"""Everything in conversion that imports PyTorch."""
