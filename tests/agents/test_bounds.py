"""The penalty on Gaussian means outside the action's bounds."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from helpers import create_config, create_policy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from acktr_tf.agents.losses import Objective, compute_bound_penalty
from acktr_tf.data.minibatches import Batch
from acktr_tf.envs.spaces import Spaces
from acktr_tf.policies.heads import GaussianHead

VECTOR = spaces.Box(-1, 1, (3,))
# Every radius is 1 here, so a distance in the head's units is one in the action's.
LOW, HIGH = np.float32([4, 0, -np.inf, -np.inf]), np.float32([6, np.inf, 0, np.inf])
CENTRE = np.float32([5, 1, -1, 0])
ACTIONS = spaces.Box(LOW, HIGH)


@given(arrays(np.float32, (3, 4), elements=st.floats(-50, 50, width=32)))
def test_penalty_is_the_squared_distance_that_clipping_removes(means):
    head = GaussianHead(Spaces.describe(VECTOR, ACTIONS).action, 1.0, 0.0)
    distribution = head.create_distribution(tf.constant(np.hstack([means, 0 * means])))
    removed = CENTRE + means - np.clip(CENTRE + means, LOW, HIGH)
    expected = np.square(removed).sum(axis=1).mean()
    assert float(compute_bound_penalty(head, distribution)) == pytest.approx(
        expected, rel=1e-4, abs=1e-4
    )


@pytest.mark.parametrize("env_type", ["state", "pixels"])
def test_tuned_a2c_pulls_a_mean_back_when_the_advantages_say_nothing(env_type):
    policy = create_policy(VECTOR, ACTIONS)
    bias = policy.head.mean.bias
    bias.assign([3, -3, -3, 3])
    x, zeros = [tf.zeros((2, 3))], tf.zeros(2)
    batch = Batch(x, policy.compute_distribution(x).parameters, tf.zeros((2, 4)), zeros, zeros)
    config = create_config(env_type, algo="a2c", preset="tuned")
    with tf.GradientTape() as tape:
        loss = Objective(policy, None, config.loss).compute_loss(batch)
    np.testing.assert_array_equal(np.sign(tape.gradient(loss, bias)), [1, -1, 0, 0])
