"""The second half of the usual way into PyTorch: `by_onnx2torch.py PACKAGES MODEL.onnx OUT.pt`.

PACKAGES is the folder that holds onnx2torch. The interpreter supplies PyTorch and ONNX.
"""

import sys

import torch

packages, onnx, out = sys.argv[1:]
sys.path.append(packages)
import onnx2torch  # noqa: E402

torch.save(onnx2torch.convert(onnx), out)
