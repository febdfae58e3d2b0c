"""SavedModels as current Keras exports them: `keras_3_models.py OUT_DIR`."""

import sys
from pathlib import Path

import keras
import numpy as np
from keras import layers as k

random = np.random.default_rng(0)


def through(x, *layers):
    for layer in layers:
        x = layer(x)
    return x


def images():
    image = keras.Input([None, None, 3])
    x = through(image, k.Rescaling(1 / 255), k.Conv2D(8, 3, 2, "same"), k.BatchNormalization(), k.Activation("swish"))
    x = through(x, k.DepthwiseConv2D(3, dilation_rate=2, padding="same"), k.GroupNormalization(2), k.Activation("gelu"))
    x = x * through(x, k.GlobalAveragePooling2D(keepdims=True), k.Conv2D(8, 1, activation="hard_sigmoid"))
    x = through(x, k.UpSampling2D(), k.LayerNormalization(), k.Conv2D(4, 3, groups=2), k.Conv2DTranspose(2, 3, 2))
    return keras.Model(image, x)


def attention():
    tokens = keras.Input([None], dtype="int32")
    x = k.Embedding(20, 8)(tokens)
    x = k.LayerNormalization()(x + k.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return keras.Model(tokens, through(x, k.Conv1D(6, 3, padding="same"), k.GlobalAveragePooling1D(), k.Dense(3)))


def recurrent():
    steps = keras.Input([None, 3])
    x = through(steps, k.Bidirectional(k.LSTM(4, return_sequences=True)), k.GRU(5, return_sequences=True))
    return keras.Model(steps, through(x, k.SimpleRNN(4), k.Dropout(0.3), k.Dense(2)))


def masked():
    tokens = keras.Input([None], dtype="int32")
    return keras.Model(tokens, through(tokens, k.Embedding(4, 5, mask_zero=True), k.LSTM(4), k.Dense(2)))


for build in (images, attention, recurrent, masked):
    model = build()
    for weight in model.weights:
        values = random.normal(0, 0.4, weight.shape)
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    model.export(Path(sys.argv[1], build.__name__))
