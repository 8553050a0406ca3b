"""Measures how far an update moves the policy, and keeps that within bounds.

The trust region predicts a step's KL divergence. All that reacts to the measured one is here.
"""

from acktr_tf.agents.learner import GradientLearner, Learner, Metrics, Schedule, TrainingBatch
from acktr_tf.agents.losses import compute_mean_kl, compute_policy_gradient_loss
from acktr_tf.agents.normalization import NormalizerUpdater
from acktr_tf.backend import tf
from acktr_tf.config import KlControlConfig
from acktr_tf.data.minibatches import Batch
from acktr_tf.graphs import GraphFunction, VariableGroup

# Where linear decay stops, so that a run past its schedule still learns.
MIN_DECAY = 0.01
_MAX_HALVINGS = 30
_MAX_NORMALIZER_KL = 0.002
# The KL of a shorter step is mostly what the momentum carries over.
_MIN_ADAPTING_FRACTION = 0.03


def adapt_learning_rate(learning_rate: float, kl: float, target_kl: float) -> float:
    """The rule by which the authors' MuJoCo code tracks a KL divergence."""
    if kl > 2 * target_kl:
        return max(learning_rate / 1.5, 1e-8)
    return min(learning_rate * 1.5, 1.0) if kl < target_kl / 2 else learning_rate


class KlController:
    """Controls the updates of `learner`, which trains the actor or the shared trunk."""

    def __init__(self, learner: Learner, config: KlControlConfig) -> None:
        self._learner, self._config = learner, config
        self._weights = VariableGroup(learner.objective.variables if config.kl_limit else [])
        self._measure = GraphFunction(self._build_measurements)

    def create_schedule(self, progress: float, step_fraction: float) -> Schedule:
        """Returns the factors for an update at the fraction `progress` of `schedule_steps`."""
        decay = max(1 - progress, MIN_DECAY)
        return Schedule(decay, decay if self._config.decay_kl else 1.0, step_fraction)

    def update_normalizers(self, updater: NormalizerUpdater, batch: TrainingBatch) -> None:
        """Moves the observations' moments only as far as changes the policy little."""
        limit = self._config.kl_limit * batch.schedule.kl_decay
        max_kl = min(_MAX_NORMALIZER_KL, limit / 2 or _MAX_NORMALIZER_KL)
        for _ in updater.iterate_updates(batch.steps.observations):
            if self._measure_batch(batch)["kl"] <= max_kl:
                break

    def start_update(self) -> None:
        self._initial_weights = self._weights.read() if self._config.kl_limit else []

    def finish_update(self, batch: TrainingBatch) -> Metrics:
        """Halves the update until it meets `kl_limit`, then adapts the rate to `target_kl`."""
        config, learner, metrics = self._config, self._learner, self._measure_batch(batch)
        # The Fisher of a nearly deterministic policy is nearly zero, and understates a step's KL.
        for _ in range(_MAX_HALVINGS if config.kl_limit else 0):
            if metrics["kl"] <= config.kl_limit * batch.schedule.kl_decay:
                break
            pairs = zip(self._weights.read(), self._initial_weights, strict=True)
            self._weights.assign([(weight + initial) / 2 for weight, initial in pairs])
            learner.scale_last_update(0.5)
            metrics = self._measure_batch(batch)
        if config.target_kl and (fraction := batch.schedule.step_fraction) > _MIN_ADAPTING_FRACTION:
            assert isinstance(learner, GradientLearner)
            rate, kl = learner.base_learning_rate, metrics["kl"] / fraction**2
            rate.assign(adapt_learning_rate(float(rate.numpy()), kl, config.target_kl))
        return metrics

    def _measure_batch(self, batch: TrainingBatch) -> Metrics:
        (values,) = self._measure(batch.steps.drop_cache(), batch.fisher_sample_indices)
        means = self._learner.reducer.average_metrics(values.numpy())
        return dict(zip(("policy_entropy", "policy_loss", "kl"), means.tolist(), strict=True))

    def _build_measurements(self, batch: Batch, indices: tf.Tensor) -> tf.Tensor:
        policy, sample = self._learner.objective.policy, batch.gather_sequences(indices)
        shards = sample.split_into_shards(self._learner.objective.shard_count)
        old = policy.head.create_distribution(batch.distribution_parameters)
        log_probs = old.log_prob(batch.raw_actions)
        loss = compute_policy_gradient_loss(log_probs, batch.advantages)
        kl = tf.add_n([x.size * compute_mean_kl(policy, x) for x in shards]) / sample.size
        return tf.stack([tf.reduce_mean(old.entropy()), loss, kl])
