"""Record the operator table of TensorFlow.js from its own package, which this installs if need be.

    .venv/bin/python tools/tfjs_operator_table.py

An operator is listed if the package both parses and executes it. No types are listed: TensorFlow.js has one kind of
integer and one of float, and reads each of TensorFlow's as that.
"""

import json
import re
from pathlib import Path

from torch2pb_host.tfjs.package import VERSION, cached_modules

TABLES = Path(__file__).parents[1] / "conversion/graph/operator_tables"


def names_in(folder, pattern):
    return {name for path in folder.glob("*.js") for name in re.findall(pattern, path.read_text("utf-8"))}


def table_text():
    operations = cached_modules() / "@tensorflow/tfjs-converter/dist/operations"
    parsed = names_in(operations / "op_list", r"'tfOpName': '(\w+)'")
    executed = names_in(operations / "executors", r"case '(\w+)':")
    current = json.loads((TABLES / "current.json").read_text())
    lines = ",\n".join(
        f"{json.dumps(name)}:{json.dumps({**row, 'types': {}}, separators=',:')}"
        for name, row in current["operators"].items()
        if name in parsed & executed
    )
    header = f'"recorded_from":"@tensorflow/tfjs {VERSION}","graph_version":{current["graph_version"]}'
    return f'{{{header},"operators":{{\n{lines}\n}}}}\n'


if __name__ == "__main__":
    (TABLES / "tfjs.json").write_text(table_text())
