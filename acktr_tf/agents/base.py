"""What the algorithms share: the networks, the training batch, KL control and deferred work."""

import abc
import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import keras
import numpy as np

from acktr_tf.agents.action_sampler import ActionSampler
from acktr_tf.agents.activation_cache import create_activation_cache
from acktr_tf.agents.advantages import AdvantageEstimator
from acktr_tf.agents.kl_control import KlController
from acktr_tf.agents.learner import Learner, Metrics, Schedule, TrainingBatch
from acktr_tf.agents.losses import Objective
from acktr_tf.agents.normalization import NormalizerUpdater
from acktr_tf.agents.reducer import SINGLE_LEARNER, Reducer
from acktr_tf.backend import tf
from acktr_tf.config import GRAPH_INPUTS, Config, TrpoConfig
from acktr_tf.data.minibatches import create_batch
from acktr_tf.data.returns import compute_explained_variance
from acktr_tf.data.trajectory import Trajectory
from acktr_tf.graphs import convert_to_hyperparameters
from acktr_tf.policies.critics import Critic
from acktr_tf.policies.policy import Policy

# In steps. The observations' moments change slowly, so small batches need not all add to them.
_NORMALIZER_PERIOD = 1024


class Agent(abc.ABC):
    """A policy, a critic and their learners. A subclass's `update` is its algorithm.

    Deferred work runs during the next rollout. It never changes the policy, and the next update
    waits for it, so no result depends on its timing.

    Args:
        create_learner: returns the learner of an objective.
        shard_count: the number of environment shards that act in parallel.
        reducer: connects the learner processes. `config.batch` is this one's part of the batch.

    Attributes:
        schedule: the steps over which rates and trust regions decay.
        actor_learner: trains the actor, or the shared trunk with both heads.
        critic_learner: trains a separate critic, and is None with a shared trunk.
    """

    def __init__(
        self,
        policy: Policy,
        config: Config,
        create_learner: Callable[[Objective, Config], Learner],
        shard_count: int = 1,
        reducer: Reducer = SINGLE_LEARNER,
    ) -> None:
        self.policy, self.config = policy, config
        self.schedule = range(config.run.schedule_steps)
        self.critic = Critic(policy, config.network.shared_trunk)
        shared_critic = None if config.critic else self.critic
        cache = create_activation_cache(policy, config)
        pad_singleton = config.batch.num_envs // shard_count == 1
        seed, is_trpo = config.run.seed, isinstance(config.actor, TrpoConfig)
        self.sample_actions = ActionSampler(policy, shared_critic, cache, seed, pad_singleton)
        self.estimator = AdvantageEstimator(
            self.critic, config.advantages, config.sequence_length, reducer
        )
        loss = convert_to_hyperparameters(config.loss, GRAPH_INPUTS)
        actor = Objective(policy, shared_critic, loss, True, is_trpo, cache, shard_count, reducer)
        critic = Objective(
            policy, self.critic, loss, False, shard_count=shard_count, reducer=reducer
        )
        self._model_variables = self.get_model_variables()
        with contextlib.ExitStack() as stack:
            self.actor_learner = create_learner(actor, config)
            stack.callback(self.actor_learner.close)
            self.critic_learner = create_learner(critic, config) if config.critic else None
            self._learners = {"actor_optimizer": self.actor_learner}
            if self.critic_learner:
                stack.callback(self.critic_learner.close)
                self._learners["critic_optimizer"] = self.critic_learner
            trunks = [policy.trunk] if shared_critic else [policy.trunk, self.critic.trunk]
            self._normalizer_updater = NormalizerUpdater(policy.encoders, trunks, reducer)
            self._kl_controller = KlController(self.actor_learner, config.kl_control)
            self._executor = stack.enter_context(ThreadPoolExecutor(1))
            self._pending_futures: list[Future[None]] = []
            self.close = stack.pop_all().close

    @abc.abstractmethod
    def update(self, trajectory: Trajectory, total_steps: int) -> Metrics:
        """Learns from the trajectory that follows `total_steps`, and returns the metrics."""

    def compute_training_batch(
        self, trajectory: Trajectory, total_steps: int
    ) -> tuple[TrainingBatch, Metrics]:
        """Starts an update: estimates advantages and value targets, and adapts the normalisers."""
        self.wait_for_background_update()
        run, size = self.config.run, self.config.batch.size
        estimates = self.estimator.estimate(trajectory, total_steps)
        step_fraction = self.estimator.update_statistics(estimates)
        advantages, value_targets, value_loss = self.estimator.standardize(estimates)
        rng = np.random.default_rng([run.seed, total_steps])
        progress = (total_steps - self.schedule.start) / len(self.schedule)
        length = self.config.sequence_length
        batch = TrainingBatch(
            create_batch(trajectory, advantages, value_targets, estimates.critic_states, length),
            tf.constant(rng.choice(size // length, self.config.fisher_sample_size, replace=False)),
            self._kl_controller.create_schedule(progress, step_fraction),
            rng,
        )
        total_size = estimates.returns.size
        is_due = total_steps < _NORMALIZER_PERIOD or total_steps % _NORMALIZER_PERIOD < total_size
        if is_due and batch.is_informative:
            self._kl_controller.update_normalizers(self._normalizer_updater, batch)
        self._kl_controller.start_update()
        explained_variance = compute_explained_variance(estimates.values, estimates.returns)
        return batch, {"value_loss": value_loss, "explained_variance": explained_variance}

    def apply_kl_control(self, batch: TrainingBatch) -> Metrics:
        """Ends the actor's update, which it may shorten, and returns that update's metrics."""
        metrics = self._kl_controller.finish_update(batch) | self.actor_learner.get_metrics()
        critic_metrics = self.critic_learner.get_metrics() if self.critic_learner else {}
        for name in ("skipped_steps", "damping_raises"):
            metrics[name] = metrics.get(name, 0) + critic_metrics.get(name, 0)
        return metrics

    def update_critic(self, batch: TrainingBatch) -> None:
        """Fits a separate critic. Only its learning rate follows the schedule."""
        if self.critic_learner and batch.is_informative:
            self.critic_learner.fit(batch._replace(schedule=Schedule(batch.schedule.rate_decay)))

    def defer(self, function: Callable[[], None]) -> None:
        """Queues `function` for the background thread or, without one, calls it now."""
        earlier_futures = list(self._pending_futures)

        def run_on_device() -> None:
            # After a failure, its collectives would not match those of the other learners.
            for future in earlier_futures:
                future.result()
            # A thread does not inherit its parent's device.
            with tf.device(self.critic.head.kernel.value.device):
                function()

        if self.config.background_inverses:
            self._pending_futures.append(self._executor.submit(run_on_device))
        else:
            function()

    def wait_for_background_update(self) -> None:
        for future in self._pending_futures:
            future.result()
        self._pending_futures.clear()
        self.actor_learner.wait_for_inverses()

    def get_model_variables(self) -> dict[str, keras.Variable]:
        """Returns what actions and values depend on."""
        moments = {"statistics/return_moments": self.estimator.variables["return_moments"]}
        return self.policy.get_named_variables() | self.critic.get_named_variables() | moments

    def copy_model_arrays(self) -> dict[str, np.ndarray]:
        self.wait_for_background_update()
        return {name: x.numpy() for name, x in self._model_variables.items()}

    def get_named_variables(self) -> dict[str, keras.Variable]:
        """Returns all that a checkpoint holds. Call `wait_for_background_update` first."""
        named = self.policy.get_named_variables() | self.critic.get_named_variables()
        names = {id(variable): name for name, variable in named.items()}
        groups = {key: x.get_named_variables(names) for key, x in self._learners.items()}
        for group, variables in (groups | {"statistics": self.estimator.variables}).items():
            named |= {f"{group}/{name}": variable for name, variable in variables.items()}
        return named
