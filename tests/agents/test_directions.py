"""Each method's step on a small network, against dense linear algebra."""

import contextlib

import keras
import numpy as np
import pytest
import scipy.special
import scipy.stats
import tensorflow as tf
from gymnasium import spaces
from helpers import create_config, create_policy
from hypothesis import given
from hypothesis import strategies as st

from acktr_tf.agents import trpo
from acktr_tf.agents.factory import create_learner
from acktr_tf.agents.kl_control import KlController, adapt_learning_rate
from acktr_tf.agents.learner import Schedule, TrainingBatch
from acktr_tf.agents.losses import (
    Objective,
    compute_mean_entropy,
    compute_mean_kl,
    compute_surrogate_loss,
)
from acktr_tf.data.minibatches import Batch
from acktr_tf.policies.critics import Critic

BATCH_SIZE = 2000
SIZE = dict(num_envs=1, rollout_steps=BATCH_SIZE, statistics_fraction=1)


@pytest.fixture
def policy():
    keras.utils.set_random_seed(0)
    policy = create_policy(
        spaces.Box(-9, 9, (3,)),
        spaces.Discrete(3),
        lambda inputs: keras.Sequential([keras.layers.Dense(4, "tanh")]),
    )
    policy.encoders[0].normalizer.moments.assign(np.tile([[1], [0], [1], [10.0]], 3))
    policy.head.logits.kernel.assign(np.random.default_rng(1).normal(0, 0.5, (4, 3)))
    return policy


@pytest.fixture
def update(policy):
    rng = np.random.default_rng(0)
    x = tf.constant(rng.normal(size=(BATCH_SIZE, 3)) * [2, 0.3, 0.1] + [0, 1, 0.5], tf.float32)
    parameters = policy.head(policy.compute_features([x]))
    samples = policy.head.create_distribution(parameters).sample(seed=[0, 1])
    advantages = tf.cast(samples[:, 0] - 1, tf.float32) * (x[:, 2] - 0.5) * 10
    return TrainingBatch(
        Batch([x], parameters, samples, advantages, x[:, 0]),
        tf.range(BATCH_SIZE, dtype="int64"),
        Schedule(),
        rng,
    )


def compute_fisher_and_gradient(policy, batch):
    """From each example's Jacobian of the logits: F = E[Jᵀ(diag p − ppᵀ)J]."""
    with tf.GradientTape() as tape:
        logits = policy.head(policy.compute_features(batch.observations))
    parts = tape.jacobian(logits, [v.value for v in policy.trainable_weights])
    jacobian = np.concatenate([np.reshape(part, (BATCH_SIZE, 3, -1)) for part in parts], axis=2)
    p = scipy.special.softmax(logits, axis=1)
    scores = jacobian - np.einsum("na,nai->ni", p, jacobian)[:, None]
    taken = scores[np.arange(BATCH_SIZE), batch.raw_actions[:, 0]]
    return np.einsum(
        "na,nai,naj->ij", p, scores, scores
    ) / BATCH_SIZE, -batch.advantages.numpy() @ taken / BATCH_SIZE


def compute_step(learner, update):
    before = trpo.flatten_tensors(learner.objective.variables)
    with contextlib.closing(learner):
        learner.fit(update)
    return (trpo.flatten_tensors(learner.objective.variables) - before).numpy()


def create_trpo_learner(policy, algo, **settings):
    config = create_config(algo=algo, **SIZE, **settings)
    return create_learner(Objective(policy, None, config.loss, uses_ratio=True), config)


@pytest.mark.parametrize("algo", ["trpo", "npg"])
def test_step_is_the_dense_natural_gradient_at_the_edge_of_the_trust_region(policy, update, algo):
    fisher, gradient = compute_fisher_and_gradient(policy, update.steps)
    direction = np.linalg.solve(fisher + 0.01 * np.eye(len(fisher)), gradient)
    expected = -np.sqrt(2 * 0.001 / (direction @ gradient)) * direction
    learner = create_trpo_learner(policy, algo, damping=0.01, max_kl=0.001, cg_iterations=50)
    np.testing.assert_allclose(
        compute_step(learner, update), expected, atol=1e-3 * abs(expected).max()
    )


@pytest.mark.parametrize(("algo", "shortened"), [("trpo", True), ("npg", False)])
def test_only_trpo_shortens_a_step_that_fails(policy, update, algo, shortened):
    learner = create_trpo_learner(policy, algo, damping=1e-5, max_kl=0.5, cg_iterations=50)
    _, loss, _, full_size = learner.propose_step(
        update.steps, update.fisher_sample_indices, tf.constant(0.5)
    )
    learner.fit(update)
    assert (learner.get_metrics()["step_size"] < float(full_size)) == shortened
    good = (
        learner.objective.compute_loss(update.steps) < loss
        and compute_mean_kl(policy, update.steps) <= 0.75
    )
    assert bool(good) == shortened


def test_kfac_points_along_the_natural_gradient_where_the_gradient_does_not(policy, update):
    fisher, gradient = compute_fisher_and_gradient(policy, update.steps)
    npg = create_trpo_learner(policy, "npg", damping=1e-3, cg_iterations=50)
    natural = -npg.propose_step(update.steps, update.fisher_sample_indices, tf.constant(0.01))[
        2
    ].numpy()
    config = create_config(**SIZE, damping=1e-3, damping_form="eigen")
    step = compute_step(create_learner(Objective(policy, None, config.loss), config), update)

    def cosine(x, y):
        return x @ fisher @ y / np.sqrt((x @ fisher @ x) * (y @ fisher @ y))

    assert cosine(step, natural) > 0.9
    assert cosine(-gradient, natural) < 0.6


def test_a_shared_trunk_has_the_sum_of_the_actors_and_the_critics_fisher(policy, update):
    config = create_config(**SIZE, shared_trunk=True)
    critic = Critic(policy, shared_trunk=True)
    learner = create_learner(Objective(policy, critic, config.loss), config)
    features = policy.compute_features(update.steps.observations).numpy()
    logits, value = policy.head.logits.kernel.numpy(), critic.layers[0].kernel.numpy()
    p = scipy.special.softmax(update.steps.distribution_parameters, axis=1)
    output_fisher = logits @ (p[:, None] * np.eye(3) - p[:, None] * p[:, :, None]) @ logits.T
    slopes = 1 - features**2
    expected = np.mean(slopes[:, None] * slopes[:, :, None] * (output_fisher + value @ value.T), 0)
    compute_step(learner, update)
    (block,) = [b for b in learner.optimizer.curvature.blocks if b.adapter.output_size == 4]
    np.testing.assert_allclose(block.factors[1].numpy()[0], expected, atol=0.1 * expected.max())


def test_rmsprop_starts_as_tensorflow_1s_did(policy, update):
    _, gradient = compute_fisher_and_gradient(policy, update.steps)
    config = create_config(algo="a2c", max_grad_norm=0, **SIZE)
    step = compute_step(create_learner(Objective(policy, None, config.loss), config), update)
    expected = -7e-4 * gradient / np.sqrt(0.99 + 0.01 * gradient**2 + 1e-5)
    np.testing.assert_allclose(step, expected, atol=2e-3 * abs(expected).max())


def test_a_shortened_update_is_shortened_in_the_weights_the_momentum_and_the_log(policy, update):
    config = create_config(**SIZE, momentum=0.5, max_kl=1, learning_rate=1, kl_limit=1e-5)
    learner = create_learner(Objective(policy, None, config.loss), config)
    controller = KlController(learner, config.kl_control)
    controller.start_update()
    initial = trpo.flatten_tensors(policy.trainable_weights)
    full_step, full_size = compute_step(learner, update), learner.get_metrics()["step_size"]
    assert 1e-5 / 5 < controller.finish_update(update)["kl"] <= 1e-5
    fraction = learner.get_metrics()["step_size"] / full_size
    assert fraction < 0.5
    step = trpo.flatten_tensors(policy.trainable_weights) - initial
    np.testing.assert_allclose(step, fraction * full_step, atol=1e-6)
    momenta = [x for x in learner.optimizer.variables if x.name.endswith("momentum")]
    np.testing.assert_allclose(trpo.flatten_tensors(momenta), -step, atol=1e-6)


@pytest.mark.parametrize(("progress", "decay"), [(0, 1), (0.75, 0.25), (2, 0.01)])
def test_the_rate_and_the_trust_region_follow_the_schedule(policy, update, progress, decay):
    config = create_config(**SIZE, decay_rate=True, decay_kl=True, learning_rate=0.2, max_kl=0.004)
    learner = create_learner(Objective(policy, None, config.loss), config)
    schedule = KlController(learner, config.kl_control).create_schedule(progress, step_fraction=0.5)
    compute_step(learner, update._replace(schedule=schedule))
    assert learner.get_metrics()["learning_rate"] == pytest.approx(0.2 * decay)
    assert float(learner.optimizer.max_kl.numpy()) == pytest.approx(0.001 * decay)


def test_the_loss_equals_a_hand_calculation(policy, update):
    config, batch = create_config(entropy_weight=0.3, value_weight=0.7), update.steps
    critic = Critic(policy, shared_trunk=True)
    p = scipy.special.softmax(batch.distribution_parameters, axis=1)
    log_probs = np.log(p[np.arange(BATCH_SIZE), batch.raw_actions[:, 0]])
    errors = critic.compute_values(batch.observations)[0] - batch.value_targets
    terms = -log_probs * batch.advantages - 0.3 * scipy.stats.entropy(p, axis=1) + 0.7 * errors**2
    actual = Objective(policy, critic, config.loss).compute_loss(batch)
    assert float(actual) == pytest.approx(np.mean(terms), rel=1e-4)


@given(st.integers(1, 8), st.integers(0, 100))
def test_conjugate_gradients_solve_a_positive_definite_system(size, seed):
    x, b = np.split(np.random.default_rng(seed).normal(size=(size + 1, size)), [size])
    matrix = x.T @ x + np.eye(size)
    solution = trpo.solve_conjugate_gradients(lambda v: tf.linalg.matvec(matrix, v), b[0], 2 * size)
    np.testing.assert_allclose(solution, np.linalg.solve(matrix, b[0]), atol=1e-5)


def test_clipping_caps_gains_and_not_losses():
    log_ratios, advantages = tf.math.log([2.0, 2.0, 0.5, 0.5]), tf.constant([1.0, -1.0, 1.0, -1.0])
    assert float(compute_surrogate_loss(log_ratios, advantages, 0.2)) == pytest.approx(
        -(1.2 - 2 + 0.5 - 0.8) / 4
    )


def test_the_entropy_bonus_is_the_mean_over_an_actions_components():
    head = create_policy(spaces.Box(-9, 9, (3,)), spaces.Box(-1, 1, (2,))).head
    distribution = head.create_distribution(tf.constant([[0.0, 5.0, -1.0, 0.5]]))
    expected = scipy.stats.norm(scale=np.exp([-1.0, 0.5])).entropy().mean()
    assert float(compute_mean_entropy(distribution)) == pytest.approx(expected)


def test_the_rate_tracks_the_kl_within_its_limits():
    assert [adapt_learning_rate(0.75, kl, 0.002) for kl in (0.0009, 0.002, 0.0041)] == [
        1.0,
        0.75,
        0.5,
    ]
