"""Models that went through torch.ao.quantization. PyTorch's own kernels stay the reference."""
