"""What the actor and the critic minimise, and the distribution whose Fisher is their metric."""

import dataclasses

import keras

from acktr_tf.agents.activation_cache import ActivationCache
from acktr_tf.agents.reducer import SINGLE_LEARNER, Reducer
from acktr_tf.backend import tf, tfd
from acktr_tf.config import LossConfig
from acktr_tf.data.minibatches import Batch
from acktr_tf.kfac.likelihoods import sample_log_likelihood
from acktr_tf.policies.critics import Critic
from acktr_tf.policies.heads import GaussianHead
from acktr_tf.policies.policy import Policy

_IMAGE_SHARD_SIZE = 1000


def compute_policy_gradient_loss(log_probs: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
    """Returns −E[log π(a | s) Â], whose gradient is the policy gradient."""
    return -tf.reduce_mean(log_probs * advantages)


def compute_surrogate_loss(log_ratios: tf.Tensor, advantages: tf.Tensor, clip: float) -> tf.Tensor:
    """Returns −E[ρÂ] for ρ = π/π_old. With `clip`, ρ gains nothing beyond 1 ± clip (as in PPO)."""
    ratios = tf.exp(tf.minimum(log_ratios, 10.0))
    gains = ratios * advantages
    if clip:
        gains = tf.minimum(gains, tf.clip_by_value(ratios, 1 - clip, 1 + clip) * advantages)
    return -tf.reduce_mean(gains)


def compute_mean_entropy(distribution: tfd.Independent) -> tf.Tensor:
    """Returns E[H(π)] for one component of the action, so that one weight suits any number."""
    return tf.reduce_mean(distribution.distribution.entropy())


def compute_bound_penalty(head: GaussianHead, distribution: tfd.Independent) -> tf.Tensor:
    """Returns E[‖μ − clip(μ)‖²].

    Far beyond a bound all samples are clipped alike, so the policy gradient cannot bring μ back.
    """
    overshoot = head.compute_overshoot(distribution.mean())
    return tf.reduce_mean(tf.reduce_sum(tf.square(overshoot), axis=1))


def compute_mean_kl(policy: Policy, batch: Batch) -> tf.Tensor:
    """Returns E[KL(π_old ‖ π)] over the batch's states."""
    old = policy.head.create_distribution(batch.distribution_parameters)
    new = policy.compute_distribution(
        batch.observations, batch.recurrent_inputs.get("actor")
    ).distribution
    return tf.reduce_mean(old.kl_divergence(new))


@dataclasses.dataclass(frozen=True)
class Objective:
    """The loss of the actor, of the critic, or of both when they share a trunk.

    Attributes:
        policy: encodes the observations, also if only the critic is trained.
        critic: None for the loss of the actor alone.
        uses_ratio: whether the actor's loss is the surrogate also without `clip_ratio`.
        shard_count: parts of a batch whose gradients TensorFlow may compute in parallel.
        reducer: connects the learner processes, each of which has a part of the batch.
    """

    policy: Policy
    critic: Critic | None
    config: LossConfig
    trains_actor: bool = True
    uses_ratio: bool = False
    cache: ActivationCache | None = None
    shard_count: int = 1
    reducer: Reducer = SINGLE_LEARNER

    @property
    def layers(self) -> list[keras.Layer]:
        return [self.policy] * self.trains_actor + (self.critic.layers if self.critic else [])

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for layer in self.layers for variable in layer.trainable_weights]

    def compute_loss(self, batch: Batch) -> tf.Tensor:
        config, head, loss = self.config, self.policy.head, 0.0
        distribution, values = self._compute_outputs(batch)
        if self.trains_actor:
            log_probs = distribution.log_prob(batch.raw_actions)
            if config.clip_ratio or self.uses_ratio:
                old = head.create_distribution(batch.distribution_parameters)
                log_ratios = log_probs - old.log_prob(batch.raw_actions)
                loss += compute_surrogate_loss(log_ratios, batch.advantages, config.clip_ratio)
            else:
                loss += compute_policy_gradient_loss(log_probs, batch.advantages)
            if config.entropy_weight:
                loss -= config.entropy_weight * compute_mean_entropy(distribution)
            if config.bound_weight and isinstance(head, GaussianHead):
                loss += config.bound_weight * compute_bound_penalty(head, distribution)
        if self.critic:
            loss += config.value_weight * tf.reduce_mean(tf.square(values - batch.value_targets))
        return loss

    def sample_log_likelihood(self, batch: Batch, seed: tf.Tensor) -> tf.Tensor:
        """Returns log p(a, v | s) = log π(a | s) + log p(v | s), for a and v drawn independently.

        p(v | s) is a Gaussian around the critic's output with σ = 1, which makes its Fisher the
        Gauss-Newton matrix.
        """
        distribution, values = self._compute_outputs(batch)
        action_seed, value_seed = tf.unstack(tf.random.split(seed))
        terms = [sample_log_likelihood(distribution, action_seed)] if self.trains_actor else []
        if self.critic:
            terms.append(sample_log_likelihood(tfd.Normal(values, 1.0), value_seed))
        return tf.add_n(terms)

    def compute_gradients(self, batch: Batch, scale: tf.Tensor | float = 1.0) -> list[tf.Tensor]:
        """Returns `scale` · ∇loss, in the order of `variables`."""
        # The cache needs each shard, also an uneven one, to be one call of the trunk.
        call_count = -(-batch.size // self.policy.max_batch_size) if self.trains_actor else 1
        count = max(self.shard_count, 2 * call_count - 1)
        if self.policy.spaces.has_image:
            count = max(count, batch.size // _IMAGE_SHARD_SIZE)
        terms: list[list[tf.Tensor]] = []
        for i, shard in enumerate(batch.split_into_shards(count)):
            # Only `shard_count` shards at a time hold their activations.
            with tf.control_dependencies(
                terms[i - self.shard_count] if i >= self.shard_count else []
            ):
                terms.append(
                    self._compute_shard_gradients(shard, scale * (shard.size / batch.size))
                )
        return list(map(tf.add_n, zip(*terms, strict=True)))

    def _compute_shard_gradients(self, batch: Batch, weight: tf.Tensor) -> list[tf.Tensor]:
        def compute_loss() -> tf.Tensor:
            return weight * self.compute_loss(batch)

        if self.cache:
            cached = batch.cached_preactivations
            return self.cache.compute_gradients(compute_loss, self.variables, cached)
        with tf.GradientTape() as tape:
            loss = compute_loss()
        gradients = tape.gradient(loss, self.variables, unconnected_gradients="zero")
        return list(map(tf.convert_to_tensor, gradients))

    def _compute_outputs(self, batch: Batch) -> tuple[tfd.Distribution, tf.Tensor]:
        observations, inputs = batch.observations, batch.recurrent_inputs
        if not self.trains_actor:
            return None, self.critic and self.critic.compute_values(
                observations, inputs.get("critic")
            )[0]
        output = self.policy.compute_distribution(observations, inputs.get("actor"))
        return output.distribution, self.critic and self.critic.apply_head(output.features)
