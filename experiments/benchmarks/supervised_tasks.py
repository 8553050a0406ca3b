"""Small supervised tasks on data that ships with Python and scikit-learn."""

import argparse
import inspect
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import NamedTuple

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_sample_images

EXAMPLE_COUNT = 4096
SEQUENCE_LENGTH = 32
ASCII_SIZE = 128


class Task(NamedTuple):
    """`build_model` returns a network that outputs logits for the labels of `load_data`."""

    load_data: Callable[[], tuple[np.ndarray, np.ndarray]]
    build_model: Callable[[], keras.Model]
    batch_size: int


def load_photo_patches() -> tuple[np.ndarray, np.ndarray]:
    """Returns 12×12 patches of two photographs, labelled by photograph and cell of a 4×4 grid."""
    photos = np.array(load_sample_images().images, np.float32)[:, ::2, ::2] / 127.5 - 1
    patches = np.lib.stride_tricks.sliding_window_view(photos, (12, 12), (1, 2))
    shape = patches.shape[:3]
    photo, row, column = np.random.default_rng(0).integers(shape, size=(EXAMPLE_COUNT, 3)).T
    labels = 16 * photo + 4 * (4 * row // shape[1]) + 4 * column // shape[2]
    return np.moveaxis(patches[photo, row, column], 1, -1), labels


def split_text(text: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns sequences of ASCII codes from `text`, and the same sequences one character later."""
    codes = np.frombuffer(" ".join(text.split()).encode("ascii", "ignore"), np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(codes.astype(np.int32), SEQUENCE_LENGTH + 1)
    sequences = np.random.default_rng(0).choice(windows, EXAMPLE_COUNT, replace=False)
    return sequences[:, :-1], sequences[:, 1:]


def build_convnet() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            layers.Conv2D(16, 3, activation="relu"),
            layers.Conv2D(32, 3, 2, activation="relu"),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(64, "relu"),
            layers.Dense(32),
        ]
    )


def build_transformer(width: int = 32, depth: int = 2) -> keras.Model:
    tokens = keras.Input((SEQUENCE_LENGTH,), dtype="int32")
    positions = keras.ops.cumsum(keras.ops.ones_like(tokens), axis=1) - 1
    x = layers.Embedding(ASCII_SIZE, width)(tokens)
    x += layers.Embedding(SEQUENCE_LENGTH, width)(positions)
    for _ in range(depth):
        y = layers.LayerNormalization()(x)
        x += layers.MultiHeadAttention(2, width // 2)(y, y, use_causal_mask=True)
        x += layers.Dense(width)(layers.Dense(4 * width, "relu")(layers.LayerNormalization()(x)))
    return keras.Model(tokens, layers.Dense(ASCII_SIZE)(layers.LayerNormalization()(x)))


def build_lstm() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((SEQUENCE_LENGTH,), dtype="int32"),
            layers.Embedding(ASCII_SIZE, 16),
            layers.LSTM(64, return_sequences=True),
            layers.Dense(ASCII_SIZE),
        ]
    )


TASKS = {
    "convnet": Task(load_photo_patches, build_convnet, 128),
    "transformer": Task(lambda: split_text("".join(topics.values())), build_transformer, 32),
    "lstm": Task(lambda: split_text(inspect.getsource(argparse)), build_lstm, 32),
}
