"""Updating the observation normalisers leaves the networks' outputs as they were."""

import keras
import numpy as np
import pytest
from gymnasium import spaces
from helpers import create_policy

from acktr_tf.agents.normalization import NormalizerUpdater, find_input_layers

VECTOR = spaces.Box(-np.inf, np.inf, (3,))
MIXED = spaces.Dict(a=VECTOR, b=spaces.Discrete(3), c=spaces.Box(-9, 9, (2, 8, 8)), d=VECTOR)


def build_sliced_network(inputs):
    return keras.Model(inputs, keras.layers.Dense(4, "tanh")(inputs[:, ::-1]))


def draw_batch(policy, rng, scale, mean):
    return [
        np.float32(rng.normal(mean, scale, (2000, *spec.shape)))
        if spec.dtype == "float32"
        else rng.integers(3, size=2000)
        for spec in policy.spaces.observations
    ]


@pytest.mark.parametrize(("space", "network"), [(MIXED, "auto"), (VECTOR, build_sliced_network)])
def test_narrower_observations_lower_the_std_and_not_the_function(space, network):
    policy, rng = create_policy(space, VECTOR, network), np.random.default_rng(0)
    updater = NormalizerUpdater(policy.encoders, [policy.trunk])
    next(updater.iterate_updates(wide := draw_batch(policy, rng, 1, 0)))
    expected = policy.compute_features(wide)
    assert np.std(expected, axis=0).max() > 0.1
    for _ in range(9):
        next(updater.iterate_updates(draw_batch(policy, rng, 0.01, 0.01)))
    assert policy.encoders[0].normalizer.moments.numpy()[2].max() < 0.1
    np.testing.assert_allclose(policy.compute_features(wide), expected, atol=1e-3)


def test_a_layer_behind_a_nonlinearity_is_not_an_input_layer():
    def build_network(inputs):
        return keras.Model(inputs, keras.layers.Dense(4)(keras.ops.tanh(inputs)))

    policy = create_policy(VECTOR, VECTOR, build_network)
    assert find_input_layers(policy.trunk, policy.encoders) == []
