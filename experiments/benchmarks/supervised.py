"""Compares default K-FAC with Adam at its best rate, on a convnet, a transformer and an LSTM."""

import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from acktr_tf import backend, kfac  # isort: skip

import keras
import tensorflow as tf
import threadpoolctl
from absl import flags

from acktr_tf.cli.command import run_command
from acktr_tf.errors import UsageError
from acktr_tf.results.reports.table import Row, format_rows
from experiments.benchmarks.supervised_tasks import TASKS, Task

USAGE = """
Usage: python -m experiments.benchmarks.supervised [--tasks=convnet,transformer,lstm] [--steps=300]
           [--seeds=3] [--adam_rates=0.001,0.003,0.01,0.03] [--clock=cpu|wall]

Trains with Adam at each rate. The target is the lowest training loss that the best rate reaches, as
a median over seeds. Prints the steps and seconds that Adam and kfac.KFAC() need to reach it.
Tracing and measuring the loss are not timed.
"""
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
EVALUATION_PERIOD = 10
EVALUATION_SIZE = 256


class Measurement(NamedTuple):
    steps: float
    seconds: float
    loss: float


Curve = list[Measurement]


class Trial(keras.callbacks.Callback):
    """Trains on `task` through `model.fit`. Its runs share one model, so that it is traced once."""

    def __init__(self, task: Task, optimizer: keras.Optimizer, clock: Callable[[], float]) -> None:
        network = task.build_model()
        self._task, self._clock, self._network = task, clock, network
        self._trained = kfac.track(network) if isinstance(optimizer, kfac.KFAC) else network
        self._trained.compile(optimizer, LOSS)
        optimizer.build(network.trainable_variables)
        self._initial_state = [variable.numpy() for variable in optimizer.variables]
        self._data = task.load_data()
        x, y = (array[:EVALUATION_SIZE] for array in self._data)
        self._compute_loss = tf.function(lambda: LOSS(y, network(x)), autograph=False)
        self.measure_curve(seed=0, step_count=2)

    def measure_curve(
        self, seed: int, step_count: int, rate: float | None = None, target: float = 0.0
    ) -> Curve:
        """Trains from `seed`'s initial weights, for `step_count` steps or to the loss `target`."""
        keras.utils.set_random_seed(seed)
        self._network.set_weights(self._task.build_model().get_weights())
        self._trained.optimizer.set_weights(self._initial_state)
        if rate:
            self._trained.optimizer.learning_rate = rate
        self._curve: Curve = []
        self._seconds, self._target = 0.0, target
        data = tf.data.Dataset.from_tensor_slices(self._data).shuffle(len(self._data[0]), seed)
        batches = data.repeat().batch(self._task.batch_size, drop_remainder=True)
        self._trained.fit(
            batches, steps_per_epoch=step_count, callbacks=[self], shuffle=False, verbose=0
        )
        return self._curve

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._start_time = self._clock()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._seconds += self._clock() - self._start_time
        if (batch + 1) % EVALUATION_PERIOD == 0:
            self._curve.append(Measurement(batch + 1, self._seconds, float(self._compute_loss())))
            self.model.stop_training = self._curve[-1].loss <= self._target


def compute_best_loss(curves: list[Curve]) -> float:
    return statistics.median(min(point.loss for point in curve) for curve in curves)


def format_cells(name: str, curves: list[Curve], target: float, unit: str) -> Row:
    unreached = Measurement(math.inf, math.inf, math.inf)
    points = [next((p for p in curve if p.loss <= target), unreached) for curve in curves]
    return {
        f"{name} steps": f"{statistics.median(p.steps for p in points):g}",
        f"{name} steps by seed": ", ".join(f"{p.steps:g}" for p in points),
        f"{name} {unit} seconds": f"{statistics.median(p.seconds for p in points):.1f}",
    }


def define_flags(values: flags.FlagValues) -> None:
    rates = ["0.001", "0.003", "0.01", "0.03"]
    flags.DEFINE_list("tasks", list(TASKS), "The models to train.", flag_values=values)
    flags.DEFINE_integer("steps", 300, "Steps of a run.", EVALUATION_PERIOD, flag_values=values)
    flags.DEFINE_integer("seeds", 3, "Runs of each optimizer.", 1, flag_values=values)
    flags.DEFINE_list("adam_rates", rates, "Adam's learning rates.", flag_values=values)
    clock_help = "cpu: process CPU time with one thread. wall: elapsed time with all cores."
    flags.DEFINE_enum("clock", "cpu", ["cpu", "wall"], clock_help, flag_values=values)


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if unknown := set(values.tasks) - set(TASKS):
        raise UsageError(f"tasks must be among {', '.join(TASKS)}, not {min(unknown)!r}.")
    clock = time.process_time if values.clock == "cpu" else time.perf_counter
    if values.clock == "cpu":
        backend.limit_threads(1)
        threadpoolctl.threadpool_limits(1)
    seeds, rows = range(values.seeds), []
    for name in values.tasks:
        trial = Trial(TASKS[name], keras.optimizers.Adam(), clock)
        adam = {
            rate: [trial.measure_curve(seed, values.steps, float(rate)) for seed in seeds]
            for rate in values.adam_rates
        }
        losses = {rate: compute_best_loss(curves) for rate, curves in adam.items()}
        target, rate = min((loss, rate) for rate, loss in losses.items())
        print(f"{name}: Adam's loss by rate: {losses}", file=sys.stderr)
        trial = Trial(TASKS[name], kfac.KFAC(), clock)
        curves = [trial.measure_curve(seed, values.steps, target=target) for seed in seeds]
        rows.append(
            {"Task": name, "Loss": f"{target:.3f}", "Adam's best rate": rate}
            | format_cells("Adam", adam[rate], target, values.clock)
            | format_cells("K-FAC", curves, target, values.clock)
        )
    print(format_rows(rows, "pipe"))


if __name__ == "__main__":
    run_command(USAGE, define_flags, run, sys.argv[1:])
