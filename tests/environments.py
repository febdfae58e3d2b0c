"""The real TensorFlow 1.15 that tests and benchmarks run in. `python -m tests.environments` prints its interpreter."""

import os

from torch2pb_host.interpreters import environment

REQUIREMENTS = [
    "tensorflow==1.15.5",
    "protobuf<3.21",
    "tflearn==0.3.2",
    "pillow<10",
    "opencv-python-headless==4.5.5.64",
]


def tensorflow_1():
    return str(os.environ.get("TF1_PYTHON") or environment("tensorflow-1.15", "3.7", REQUIREMENTS))


if __name__ == "__main__":
    print(tensorflow_1())
