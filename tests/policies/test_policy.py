import numpy as np
import pytest
import scipy.stats
import tensorflow as tf
from gymnasium import spaces
from helpers import create_policy
from hypothesis import given
from hypothesis import strategies as st

from acktr_tf.envs.spaces import Spaces
from acktr_tf.policies.encoders import Encoder
from acktr_tf.policies.heads import CategoricalHead, GaussianHead
from acktr_tf.policies.normalizers import Moments, Normalizer, interpolate_moments, merge_moments

VECTOR = spaces.Box(-1, 1, (3,))


def merge_batches(batches):
    moments = Moments(*np.zeros((4, batches[0].shape[1])))
    for batch in batches:
        moments = interpolate_moments(moments, merge_moments(moments, batch), 1.0)
    return moments


@given(st.lists(st.integers(50, 99), min_size=1, max_size=4), st.sampled_from([1e-7, 1, 1e7]))
def test_normalizer_equals_the_moments_of_all_samples(sizes, scale):
    samples = scale * np.random.default_rng(0).normal(3, 2, (sum(sizes), 2)).astype("float32")
    normalizer = Normalizer(2)
    normalizer.moments.assign(np.stack(merge_batches(np.split(samples, np.cumsum(sizes)[:-1]))))
    np.testing.assert_allclose(normalizer(samples), scipy.stats.zscore(samples), atol=1e-4)


@given(st.integers(0, 2999), st.sampled_from([-1e30, 9999, 1e6]))
def test_one_outlier_barely_changes_the_moments(index, outlier):
    samples = np.random.default_rng(0).normal(size=(3000, 1)).astype("float32")
    samples[index] = outlier
    moments = merge_batches(np.split(samples, 3))
    np.testing.assert_allclose([moments.mean, moments.std], [[0], [1]], atol=0.05)


def test_a_sparse_feature_keeps_its_magnitudes():
    samples = np.zeros((3000, 1), "float32")
    samples[::100], samples[50::100] = 1, 2
    assert merge_batches(np.split(samples, 3)).std == pytest.approx(samples.std(), rel=1e-5)


def test_a_constant_feature_becomes_zero():
    normalizer, samples = Normalizer(1), np.full((7, 1), 0.1, "float32")
    normalizer.moments.assign(np.stack(merge_batches([samples] * 3)))
    assert not normalizer(samples).numpy().any()


def test_a_large_batch_is_convolved_in_calls_below_onednns_limit():
    policy = create_policy(spaces.Box(0, 255, (4, 84, 84), np.uint8), VECTOR)
    spec = tf.TensorSpec([2560, 4, 84, 84], tf.uint8)
    function = tf.function(policy.compute_features, autograph=False).get_concrete_function([spec])
    operations = function.graph.get_operations()
    shapes = [op.inputs[0].shape for op in operations if op.type == "Conv2D"]
    sizes = [shape[0] for shape in shapes if shape[1] == 84]
    assert sum(sizes) == 2560 and max(sizes) * 84 * 84 * 32 * 4 < 2**31


@given(
    low=st.floats(-1e6, 1e6) | st.just(-np.inf),
    width=st.floats(0, 1e6) | st.just(np.inf),
    sample=st.floats(-1e6, 1e6, width=32),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_box_actions_stay_in_their_space(low, width, sample, dtype):
    high = low + width if np.isfinite(low) else width
    space = spaces.Box(np.array([low], dtype), np.array([high], dtype), dtype=dtype)
    head = GaussianHead(Spaces.describe(VECTOR, space).action, 1.0, 0.0)
    exact, portable = (head.convert_to_action(tf.constant([[sample]]), x)[0] for x in (False, True))
    assert space.contains(exact.numpy()) and space.contains(portable.numpy())
    scale = width if np.isfinite(low + width) else 2
    rtol = 1e-6 if dtype == np.float32 or not np.isfinite(low + width) else 0
    np.testing.assert_allclose(portable, exact, rtol=rtol, atol=2e-3 * scale)


def test_plus_and_minus_one_reach_the_bounds():
    head = GaussianHead(Spaces.describe(VECTOR, spaces.Box(2, 10, (3,))).action, 1.0, 0.0)
    assert head.convert_to_action(tf.constant([[-1.0, 0.0, 1.0]])).numpy().tolist() == [[2, 6, 10]]


def test_choices_of_unequal_size_are_independent_softmaxes():
    space = spaces.MultiDiscrete([2, 3], start=[5, -1])
    head = CategoricalHead(Spaces.describe(VECTOR, space).action, 1.0)
    distribution = head.create_distribution(tf.math.log([[0.2, 0.8, 0.1, 0.3, 0.6]]))
    assert float(distribution.prob([[1, 1]])[0]) == pytest.approx(0.8 * 0.3)
    entropy = scipy.stats.entropy([0.2, 0.8]) + scipy.stats.entropy([0.1, 0.3, 0.6])
    assert float(distribution.entropy()[0]) == pytest.approx(entropy)
    assert head.convert_to_action(distribution.mode()).numpy().tolist() == [[6, 1]]


def test_nan_logits_give_no_action_out_of_range_which_would_hang_atari():
    head = CategoricalHead(Spaces.describe(VECTOR, spaces.Discrete(4)).action, 1.0)
    assert head.create_distribution(tf.fill([9, 4], np.nan)).sample(seed=[0, 0]).numpy().max() < 4


@pytest.mark.parametrize("compiled", [True, False])
def test_stacked_frames_become_channels(compiled):
    space = spaces.Box(0, 255, (2, 9, 8, 3), np.uint8, seed=0)
    encoder = Encoder(Spaces.describe(space, VECTOR).observations[0], False, compiled)
    frames = space.sample()
    np.testing.assert_allclose(encoder(frames[None])[0], np.dstack(frames) / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "dtype", "kernels"),
    [
        ((4, 84, 84), np.uint8, [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 32), (1568, 512)]),
        ((42, 42, 6), np.uint8, [(3, 3, 6, 32), (3, 3, 32, 32), (2592, 256)]),
        ((11,), np.float64, [(11, 64), (64, 64)]),
    ],
)
def test_default_networks_are_the_papers(shape, dtype, kernels):
    policy = create_policy(spaces.Box(0, 255, shape, dtype), VECTOR)
    assert [tuple(w.shape) for w in policy.trunk.weights if w.name == "kernel"] == kernels


@pytest.mark.parametrize(("size", "convolved_size"), [(1, 2), (2, 2), (3, 3)])
def test_a_batch_of_one_image_is_padded_for_the_network_only(size, convolved_size):
    policy, sizes = create_policy(spaces.Box(0, 255, (8, 8, 1), np.uint8), VECTOR), []
    images = [tf.constant(np.random.default_rng(0).integers(255, size=(size, 8, 8, 1)), tf.uint8)]
    features = policy.compute_features(images, True, lambda x: sizes.append(len(x[0])) or x[0])
    np.testing.assert_allclose(features, images[0] / 255, atol=1e-6)
    assert sizes == [convolved_size]
