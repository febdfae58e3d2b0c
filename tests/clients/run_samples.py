"""Runs the client in each bundle's report, and prints a line for each: `run_samples.py BUNDLE...`."""

import html
import os
import re
import sys
from pathlib import Path

for bundle in sys.argv[1:]:
    os.chdir(bundle)
    source = re.search(r'<pre id="client">(.*?)</pre>', Path("report.html").read_text("utf-8"), re.S).group(1)
    exec(html.unescape(source), {"print": lambda value: print(" ".join(repr(value).split()))})
