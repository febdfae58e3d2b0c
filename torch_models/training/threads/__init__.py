"""Share the cores with other programs. PyTorch's threads spin while they wait, as if each had a core to itself."""
