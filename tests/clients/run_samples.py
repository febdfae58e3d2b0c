"""Runs every client in each bundle's report: `run_samples.py BUNDLE... [-- IMAGE...]`.

Prints JSON: for each bundle, what each of its clients printed.
"""

import contextlib
import html
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
from model_server import serving

USUAL_ADDRESS = "localhost:8501"
IN_PYTHON = ["pb", "saved-model", "rest", "checkpoint", "tflite", "opencv"]


def printed_by(name, source):
    lines = []
    with contextlib.ExitStack() as stack:
        if name == "rest":
            assert source.count("http://") == source.count("http://" + USUAL_ADDRESS) == 1
            source = source.replace(USUAL_ADDRESS, stack.enter_context(serving("serving")))
        exec(source, {"print": lambda *values: lines.append(values[-1])})
    return lines


def plain(value):
    return value.decode() if isinstance(value, bytes) else np.asarray(value).tolist()


os.environ["no_proxy"] = "*"
bundles = sys.argv[1 : sys.argv.index("--")] if "--" in sys.argv else sys.argv[1:]
del sys.argv[1 : len(bundles) + 2]
results = []
for bundle in bundles:
    os.chdir(bundle)
    clients = re.findall(r'id="client-(.*?)".*?<pre.*?>(.*?)</pre>', Path("report.html").read_text("utf-8"), re.S)
    results.append({name: printed_by(name, html.unescape(source)) for name, source in clients if name in IN_PYTHON})
print(json.dumps(results, default=plain))
