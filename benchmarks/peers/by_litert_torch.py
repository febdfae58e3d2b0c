"""Convert an everyday network with litert-torch: `by_litert_torch.py NETWORK FILE.tflite [BATCH]`.

The last line printed is the seconds from the module to the file, which leaves out the imports.
"""

import runpy
import sys
import time
from pathlib import Path

import litert_torch
import torch

NETWORKS = Path(__file__).parents[2] / "tests/conversion/everyday_networks.py"

name, path, *batch = sys.argv[1:]
module, (example,) = runpy.run_path(str(NETWORKS))["make"](name)
if batch:
    example = torch.randn(int(batch[0]), *example.shape[1:])
start = time.perf_counter()
litert_torch.convert(module, (example,)).export(path)
print(time.perf_counter() - start)
