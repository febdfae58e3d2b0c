"""The old TensorFlows that tests and benchmarks run in. `python -m tests.environments` prints 1.15's interpreter."""

import os

from torch2pb_host.interpreters import environment

REQUIREMENTS = [
    "tensorflow==1.15.5",
    "protobuf<3.21",
    "tflearn==0.3.2",
    "pillow<10",
    "opencv-python-headless==4.5.5.64",
]
REQUIREMENTS_1_13 = [
    "tensorflow==1.13.2",
    "protobuf<3.21",
    "numpy<1.19",
    "pillow<10",
    "opencv-python-headless==4.5.5.64",
]


def tensorflow_1():
    return str(os.environ.get("TF1_PYTHON") or environment("tensorflow-1.15", "3.7", REQUIREMENTS))


def tensorflow_1_13():
    return str(os.environ.get("TF1_13_PYTHON") or environment("tensorflow-1.13", "3.7", REQUIREMENTS_1_13))


if __name__ == "__main__":
    print(tensorflow_1())
