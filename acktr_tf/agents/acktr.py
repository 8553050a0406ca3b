"""ACKTR (Wu et al. 2017): K-FAC natural gradients inside a trust region, for actor and critic.

`ACKTR.update` is the algorithm, and `KfacLearner` has its stages in the paper's order.
docs/algorithm.md gives the equations and the timeline of the threads.
"""

import dataclasses
import functools

from acktr_tf import kfac
from acktr_tf.agents.base import Agent
from acktr_tf.agents.learner import (
    GradientLearner,
    Metrics,
    Schedule,
    TrainingBatch,
    apply_constraints,
)
from acktr_tf.agents.losses import Objective
from acktr_tf.agents.reducer import CollectiveReducer
from acktr_tf.backend import tf
from acktr_tf.config import GRAPH_INPUTS, KfacLearnerConfig
from acktr_tf.data.minibatches import Batch, create_batch_spec
from acktr_tf.data.trajectory import Trajectory
from acktr_tf.graphs import GraphFunction, convert_to_hyperparameters


class ACKTR(Agent):
    def update(self, trajectory: Trajectory, total_steps: int) -> Metrics:
        # Advantages Âₜ = Σᵢ (γλ)ⁱ δₜ₊ᵢ, which at λ = 1 are the k-step return minus V(sₜ).
        batch, metrics = self.compute_training_batch(trajectory, total_steps)

        # Factors and inverses. In the background, earlier batches have already supplied them.
        actor, is_background = self.actor_learner, self.config.background_inverses
        if (batch.is_informative and not is_background) or not actor.has_curvature:
            actor.update_factors(batch)
            actor.update_inverses_if_due()
            actor.wait_for_inverses()

        # The natural gradient, within the trust region. A shared trunk's critic learns here too.
        actor.apply_gradients(batch)
        metrics |= self.apply_kl_control(batch)

        # The next rollout needs neither this batch's factors nor the critic, so it need not wait.
        if batch.is_informative and is_background:
            self.defer(functools.partial(actor.update_factors, batch))
            self.defer(actor.update_inverses_if_due)

        # A separate critic runs the same stages on its own factors. Its output is the mean of a
        # Gaussian with σ = 1, so its Fisher is the Gauss-Newton matrix of the squared error.
        self.defer(functools.partial(self.update_critic, batch))
        return metrics


class KfacLearner(GradientLearner):
    """Approximates each layer's Fisher block by A ⊗ G.

    Args:
        seed: seeds the outputs that are sampled for the Fisher.
        is_background: whether a thread of its own inverts the factors.
        thread_count: the number of blocks that are inverted at a time.
    """

    config: KfacLearnerConfig

    def __init__(
        self,
        objective: Objective,
        config: KfacLearnerConfig,
        seed: int,
        is_background: bool,
        thread_count: int = 1,
    ) -> None:
        names = {field.name for field in dataclasses.fields(kfac.KfacConfig)} & set(vars(config))
        settings = {name: getattr(config, name) for name in names}
        optimizer = kfac.KFAC(config.learning_rate, seed=seed, **settings)
        optimizer.config = convert_to_hyperparameters(optimizer.config, GRAPH_INPUTS - {"max_kl"})
        # Several learner processes average their factors, and divide the inversions.
        reducer = objective.reducer if isinstance(objective.reducer, CollectiveReducer) else None
        optimizer.attach(*objective.layers, reducer=reducer)
        super().__init__(objective, config, optimizer)
        self.curvature, self.skipped_steps = optimizer.curvature, optimizer.skipped_steps
        for block in self.curvature.blocks:
            self._slots |= {id(x): (block.variables[0], role) for role, x in block.state.items()}
        self._average_factors = GraphFunction(self._build_factors)
        if "your own" in objective.policy.network_names:
            # Traced now, so that a layer that cannot be recorded is rejected before the run starts.
            self._average_factors.trace(
                [create_batch_spec(objective.policy), tf.TensorSpec([4], tf.int64)]
            )
        self._inverter = kfac.Inverter(self.curvature, is_background, thread_count)

    def update_factors(self, batch: TrainingBatch) -> None:
        """Adds A = E[aaᵀ] and G = E[ggᵀ] to their moving averages.

        a is a layer's input, and g the gradient of log p(a, v | s), for a sampled action and
        value, with respect to its pre-activations.
        """
        steps, indices = batch.steps.drop_cache(), batch.fisher_sample_indices
        (self._are_inverses_due,) = self._average_factors(steps, indices)

    def _build_factors(self, batch: Batch, indices: tf.Tensor) -> tf.Tensor:
        sample = batch.gather_sequences(indices)
        self.curvature.update_factors(
            functools.partial(self.objective.sample_log_likelihood, sample)
        )
        return self.curvature.are_inverses_due()

    def update_inverses_if_due(self) -> None:
        """Every `inverse_period` updates, starts on (A + π√λ I)⁻¹ and (G + √λ/π I)⁻¹."""
        if self._are_inverses_due:
            self._inverter.submit_snapshot()

    def wait_for_inverses(self) -> None:
        self._inverter.collect_inverses()

    def apply_minibatch(self, minibatch: Batch, schedule: Schedule) -> None:
        optimizer, variables = self.optimizer, self.objective.variables
        gradients = self.objective.compute_gradients(minibatch, schedule.step_fraction)
        gradients = self.reducer.average_gradients(gradients)

        # The natural gradient: Δ = F⁻¹∇, which for each layer is A⁻¹ ∇W G⁻¹.
        directions = self.curvature.precondition(gradients, variables)

        # The trust region: η = min(η_max, √(2δ / ΔᵀFΔ)).
        optimizer.max_kl.assign(self.config.max_kl * schedule.step_fraction**2 * schedule.kl_decay)
        optimizer.set_kl_log_likelihood(
            functools.partial(self.objective.sample_log_likelihood, minibatch)
        )
        step_size = optimizer.compute_step_size(directions, gradients, variables)

        # θ ← θ − ηΔ, averaged with momentum.
        optimizer.apply_directions(directions, step_size, variables)
        optimizer.iterations.assign_add(1)
        apply_constraints(variables)

    @property
    def has_curvature(self) -> bool:  # type: ignore[override]
        return bool(self.curvature.batch_count.numpy())

    def scale_last_update(self, fraction: float) -> None:
        self.optimizer.scale_last_step(fraction)

    def build_metrics(self) -> dict[str, tf.Tensor]:
        return super().build_metrics() | {
            "step_size": self.optimizer.step_size.value,
            "inverse_age": self.curvature.get_inverse_age(),
            "skipped_steps": self.skipped_steps.value + self.curvature.count_skipped_batches(),
            "damping_raises": self.curvature.damping_increase_count.value,
        }

    def close(self) -> None:
        self._inverter.close()
