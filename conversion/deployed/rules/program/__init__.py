"""The PyTorch program that rules build: lazy calls, free sizes and pending layouts."""
