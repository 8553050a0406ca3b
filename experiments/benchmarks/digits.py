"""Compares default K-FAC with Adam at its best learning rate, on scikit-learn's digits."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

from acktr_tf import kfac  # isort: skip

import keras
import numpy as np
import tensorflow as tf
from absl import flags
from sklearn.datasets import load_digits

from acktr_tf.cli.command import run_command
from acktr_tf.results.reports.table import Row, format_rows

USAGE = """
Usage: python -m experiments.benchmarks.digits [--batch=128] [--seeds=3]

Fits a 64-128-64-10 ReLU network through `model.fit`, and prints the steps and seconds until the
loss on the whole training set falls to each target. Tracing and measuring the loss are not timed.
"""
TARGETS = (0.1, 0.01, 0.001)
ADAM_RATES = (0.003, 0.01, 0.03, 0.1)
MAX_STEPS = 1500
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

TimesToTarget = dict[float, tuple[float, float]]
"""Steps and seconds, by target."""


class LossThresholdCallback(keras.callbacks.Callback):
    def __init__(self, training_loss: Callable[[], tf.Tensor]) -> None:
        self.times_to_target: TimesToTarget = dict.fromkeys(TARGETS, (math.inf, math.inf))
        self._training_loss = training_loss
        self._durations: list[float] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._batch_start_time = time.perf_counter()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._durations.append(time.perf_counter() - self._batch_start_time)
        loss, elapsed = self._training_loss(), (len(self._durations), sum(self._durations[1:]))
        for target in TARGETS:
            if loss <= target:
                self.times_to_target[target] = min(self.times_to_target[target], elapsed)
        self.model.stop_training = bool(loss <= min(TARGETS))


def run_trial(optimizer: keras.Optimizer, batch: int, seed: int) -> TimesToTarget:
    """Trains with `optimizer`, the batch size `batch` and `seed` until the lowest target."""
    images, y = load_digits(return_X_y=True)
    x = (images / 16).astype(np.float32)
    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(units, "relu") for units in (128, 64)]
    model = kfac.track(keras.Sequential([keras.Input((64,)), *hidden, keras.layers.Dense(10)]))
    model.compile(optimizer=optimizer, loss=LOSS)
    callback = LossThresholdCallback(tf.function(lambda: LOSS(y, model(x)), autograph=False))
    data = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x), seed).repeat()
    model.fit(
        data.batch(batch, True),
        steps_per_epoch=MAX_STEPS,
        callbacks=[callback],
        verbose=0,
        shuffle=False,
    )
    return callback.times_to_target


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("batch", 128, "Examples per step.", 1, flag_values=values)
    flags.DEFINE_integer("seeds", 3, "Runs of each optimizer.", 1, flag_values=values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    def run_trials(
        build_optimizer: Callable[..., keras.Optimizer], *settings: float
    ) -> list[TimesToTarget]:
        return [
            run_trial(build_optimizer(*settings), values.batch, seed)
            for seed in range(values.seeds)
        ]

    def compute_median(runs: list[TimesToTarget], target: float, field: int = 0) -> float:
        return statistics.median(times_to_target[target][field] for times_to_target in runs)

    def format_cells(name: str, runs: list[TimesToTarget], target: float) -> Row:
        steps = [times_to_target[target][0] for times_to_target in runs]
        return {
            f"{name} steps": f"{compute_median(runs, target):g}",
            f"{name} step range": f"{min(steps):g} to {max(steps):g}",
            f"{name} seconds": f"{compute_median(runs, target, 1):.2f}",
        }

    kfac_trials = run_trials(kfac.KFAC)
    adam = {rate: run_trials(keras.optimizers.Adam, rate) for rate in ADAM_RATES}
    rows: list[Row] = []
    for target in TARGETS:
        _, rate = min((compute_median(runs, target), rate) for rate, runs in adam.items())
        row = {"Loss": str(target), **format_cells("K-FAC", kfac_trials, target)}
        row["Adam's best learning rate"] = str(rate)
        rows.append(row | format_cells("Adam", adam[rate], target))
    print(format_rows(rows, "pipe"))


if __name__ == "__main__":
    run_command(USAGE, define_flags, run, sys.argv[1:])
