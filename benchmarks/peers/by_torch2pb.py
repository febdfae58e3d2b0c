"""The counterpart of by_litert_torch.py: `by_torch2pb.py NETWORK BUNDLE` writes and verifies a .tflite file.

The last line printed is the seconds of the call. That starts TensorFlow, and imports all but PyTorch.
"""

import runpy
import sys
import time
from pathlib import Path

import torch2pb

NETWORKS = Path(__file__).parents[2] / "tests/conversion/everyday_networks.py"

name, out = sys.argv[1:]
module, example = runpy.run_path(str(NETWORKS))["make"](name)
start = time.perf_counter()
torch2pb.convert(module, example, out, formats=["tflite"])
print(time.perf_counter() - start)
