"""Each original client's preprocessing, in the libraries of its day: `preprocess.py OUT.npz IMAGE...`."""

import sys

import cv2
import numpy as np
import tensorflow as tf
from PIL import Image


def hwdb64(path):
    image = np.asarray(Image.open(path).convert("L"))
    spare = [max(image.shape) - side for side in image.shape]
    image = np.pad(image, [(n // 2, n - n // 2) for n in spare], "constant", constant_values=255)
    image = np.asarray(Image.fromarray(image).resize((56, 56), Image.BILINEAR))
    return (np.pad(image, 4, "constant", constant_values=255).flatten() - 128.0) / 128


def hnd28(path):
    grey = np.asarray(Image.open(path).convert("L"))[None, :, :, None]
    return tf.Session().run(tf.image.resize_nearest_neighbor(grey, [28, 28]))[0] / 127.5 - 1


CLIENTS = {
    "hanzi32": lambda path: np.asarray(Image.open(path).convert("L").resize((32, 32), Image.LANCZOS))[..., None] / 255,
    "fnt128": lambda path: cv2.resize(cv2.imread(path), (128, 128), interpolation=cv2.INTER_CUBIC),
    "fnt64": lambda path: cv2.resize(cv2.imread(path), (64, 64), interpolation=cv2.INTER_CUBIC),
    "hwdb64": hwdb64,
    "mnist28": lambda path: np.asarray(Image.open(path).convert("L").resize((28, 28), Image.BILINEAR)).flatten() / 255,
    "hnd28": hnd28,
    "captcha28": lambda path: np.asarray(Image.open(path).convert("RGB").resize((28, 28), Image.BILINEAR)),
}
np.savez(sys.argv[1], **{name: [client(path) for path in sys.argv[2:]] for name, client in CLIENTS.items()})
