"""Several replicas or learners take the step of one learner on all of their data."""

import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from keras import layers

from acktr_tf import kfac
from acktr_tf.errors import UsageError
from acktr_tf.kfac.distribute import assign_to_learners
from acktr_tf.kfac.patching import intercept_method

X = np.float32(np.random.default_rng(0).normal(size=(12, 3)))


class ThreadReducer:
    """Connects learners that run on threads of this process."""

    def __init__(self, index, contributions, barrier):
        self.index, self.count = index, barrier.parties
        self._contributions, self._barrier = contributions, barrier

    def all_reduce_sum(self, tensors):
        def exchange_arrays(*arrays):
            self._contributions[self.index] = arrays
            self._barrier.wait()
            by_learner = [self._contributions[index] for index in range(self.count)]
            self._barrier.wait()
            return [np.sum(parts, axis=0) for parts in zip(*by_learner, strict=True)]

        sums = tf.numpy_function(exchange_arrays, tensors, [x.dtype for x in tensors])
        return [tf.ensure_shape(total, x.shape) for total, x in zip(sums, tensors, strict=True)]


def create_learner(reducer=None):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), *(layers.Dense(n, "tanh") for n in (5, 4, 1))])
    optimizer = kfac.KFAC(damping=0.01)
    optimizer.attach(model, reducer=reducer)
    optimizer.build(model.trainable_variables)
    return model, optimizer.curvature


def compute_state(learner, x, thread_count=1):
    model, curvature = learner
    curvature.update_factors(lambda seed: model(x)[:, 0])
    with contextlib.closing(kfac.Inverter(curvature, True, thread_count)) as inverter:
        inverter.submit_snapshot()
        inverter.collect_inverses()
    assert curvature.get_inverse_age() == 0
    return np.concatenate([v.numpy() for b in curvature.blocks for v in b.state.values()], None)


def test_two_mirrored_replicas_take_the_steps_of_one():
    subprocess.run([sys.executable, Path(__file__).with_name("replicas_script.py")], check=True)


@pytest.mark.parametrize("split_index", [8, 12])
def test_learners_with_unequal_batches_get_the_factors_and_inverses_of_one(split_index):
    contributions, barrier = {}, threading.Barrier(2, timeout=60)
    learners = [create_learner(ThreadReducer(i, contributions, barrier)) for i in range(2)]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(compute_state, learners, np.split(X, [split_index]))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, compute_state(create_learner(), X), rtol=1e-3, atol=1e-4)


def test_each_block_is_inverted_by_one_learner():
    model, curvature = create_learner()
    curvature.update_factors(lambda seed: model(X)[:, 0])
    snapshot = [np.array(x) for x in curvature.take_snapshot()]
    shares = [
        curvature.invert_snapshot(*snapshot, learner_index=i, learner_count=2) for i in (0, 1)
    ]
    assert [[x.any() for x in share[2::2]] for share in shares] == [[0, 1, 0], [1, 0, 1]]


@given(st.lists(st.integers(1, 1000), min_size=1), st.integers(1, 5))
def test_learners_loads_differ_by_at_most_the_costliest_task(costs, learner_count):
    owners = assign_to_learners(costs, learner_count)
    loads = np.bincount([owners[i] for i in range(len(costs))], costs, learner_count)
    assert np.ptp(loads) <= max(costs)


def test_inverses_do_not_depend_on_thread_count():
    np.testing.assert_array_equal(*(compute_state(create_learner(), X, n) for n in (1, 3)))
    assert not [thread for thread in threading.enumerate() if "kfac" in thread.name]
    with pytest.raises(UsageError, match="thread_count must be 1 or more, not 0"):
        kfac.Inverter(create_learner()[1], thread_count=0)


def test_interceptions_of_two_threads_are_separate_and_may_end_in_any_order():
    layer, first, second = layers.Identity(), contextlib.ExitStack(), contextlib.ExitStack()
    with ThreadPoolExecutor(1) as pool:
        first.enter_context(intercept_method(layer, "call", lambda call, x: call(x) + 1))
        interception = intercept_method(layer, "call", lambda call, x: call(x) + 10)
        pool.submit(second.enter_context, interception).result()
        assert (layer.call(0), pool.submit(layer.call, 0).result()) == (1, 10)
        first.close()
        assert (layer.call(0), pool.submit(layer.call, 0).result()) == (0, 10)
        second.close()
    assert "call" not in vars(layer)
