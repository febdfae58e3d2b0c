"""Answers REST requests: `ask_server.py BASE_PATH REQUESTS.json`. Prints JSON: a list of answers for each loader."""

import json
import sys
from pathlib import Path

import tensorflow as tf
from model_server import IS_OLD, Servable

base_path, requests = Path(sys.argv[1]), json.loads(Path(sys.argv[2]).read_text())
servable = Servable(base_path)
answers = [[servable.predict(request)["outputs"] for request in requests]]
if not IS_OLD:
    [version] = base_path.iterdir()
    model = tf.saved_model.load(str(version))
    answers.append([])
    for request in requests:
        function = model.signatures[request.get("signature_name", "serving_default")]
        [output] = function(**{key: tf.constant(value) for key, value in request["inputs"].items()}).values()
        answers[-1].append(output.numpy().tolist())
print(json.dumps(answers))
