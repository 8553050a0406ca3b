"""A learner changes the variables of one objective: the actor's, the critic's or both."""

import abc
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from acktr_tf.agents.losses import Objective
from acktr_tf.backend import tf
from acktr_tf.config import GradientConfig
from acktr_tf.data.minibatches import Batch, draw_minibatch_indices
from acktr_tf.graphs import GraphFunction, NumpyFunction, convert_to_hyperparameters
from acktr_tf.kfac.patching import replace_attributes

Metrics = dict[str, float]


class Schedule(NamedTuple):
    """Factors of one update's step sizes, as Python floats or scalar tensors.

    Attributes:
        rate_decay: multiplies the learning rate, if `decay_rate` is set.
        kl_decay: multiplies δ.
        step_fraction: multiplies the gradient, and its square multiplies δ.
    """

    rate_decay: Any = 1.0
    kl_decay: Any = 1.0
    step_fraction: Any = 1.0


class TrainingBatch(NamedTuple):
    """One update's inputs. The sequences `fisher_sample_indices` give the Fisher and the KL."""

    steps: Batch
    fisher_sample_indices: tf.Tensor
    schedule: Schedule
    rng: np.random.Generator

    @property
    def is_informative(self) -> bool:
        """Whether the batch should update the factors, the normalisers and a separate critic.

        The batches of a solved task cover a tiny region of states. Fitted to those, all three
        would forget the states that matter when the policy next fails.
        """
        return self.schedule.step_fraction > 0.1


class Learner:
    """Only K-FAC has factors and inverses, so those methods do nothing by default.

    Attributes:
        skipped_steps: counts the steps whose gradient was not finite.
    """

    has_curvature = False
    skipped_steps: keras.Variable

    def __init__(self, objective: Objective) -> None:
        self.objective, self.reducer = objective, objective.reducer
        self._read_metrics = NumpyFunction(lambda: [*self.build_metrics().values()], [])

    def update_factors(self, batch: TrainingBatch) -> None: ...

    def update_inverses_if_due(self) -> None: ...

    def wait_for_inverses(self) -> None: ...

    def apply_gradients(self, batch: TrainingBatch) -> None:
        raise NotImplementedError

    def fit(self, batch: TrainingBatch) -> None:
        """Runs all of an update's stages in turn."""
        self.update_factors(batch)
        self.update_inverses_if_due()
        self.wait_for_inverses()
        self.apply_gradients(batch)

    def scale_last_update(self, fraction: float) -> None:
        """Corrects the state and the metrics, after only `fraction` of the update was kept."""

    def get_metrics(self) -> Metrics:
        """Describes the last update, under the names of progress.csv."""
        return {
            name: x.item() for name, x in zip(self._metric_names, self._read_metrics(), strict=True)
        }

    @functools.cached_property
    def _metric_names(self) -> list[str]:
        return list(self.build_metrics())

    def build_metrics(self) -> dict[str, tf.Tensor]:
        return {"skipped_steps": self.skipped_steps.value}

    def get_named_variables(self, names: Mapping[int, str]) -> dict[str, keras.Variable]:
        """Returns the learner's own state, given the name of each trained variable by `id`."""
        return {"skipped_steps": self.skipped_steps}

    def close(self) -> None: ...


class GradientLearner(Learner, abc.ABC):
    """Takes `epochs` × `minibatches` steps of a Keras optimizer on a batch. The paper takes one.

    Attributes:
        base_learning_rate: before decay. KL control adapts it.
    """

    def __init__(
        self, objective: Objective, config: GradientConfig, optimizer: keras.Optimizer
    ) -> None:
        super().__init__(objective)
        self.config, self.optimizer = convert_to_hyperparameters(config, {"max_kl"}), optimizer
        # By a slot variable's `id`: the trained variable that it belongs to, and its role.
        self._slots: dict[int, tuple[keras.Variable, str]] = {}
        add_slot = optimizer.add_variable_from_reference

        def record_slot(reference_variable: Any, name: str, *args: Any, **kwargs: Any) -> Any:
            slot = add_slot(reference_variable, name, *args, **kwargs)
            self._slots[id(slot)] = reference_variable, name
            return slot

        with replace_attributes(optimizer, add_variable_from_reference=record_slot):
            optimizer.build(objective.variables)
        self.base_learning_rate = keras.Variable(config.learning_rate, dtype="float32")
        # XLA cannot compile an all-reduce.
        use_xla = objective.policy.is_mlp and self.reducer.count == 1
        self._run_steps = GraphFunction(self._build_steps, use_xla)

    @abc.abstractmethod
    def apply_minibatch(self, minibatch: Batch, schedule: Schedule) -> None:
        """Takes one step inside the compiled graph, unless the gradient is not finite."""

    def apply_gradients(self, batch: TrainingBatch) -> None:
        config = self.config
        indices = draw_minibatch_indices(
            batch.rng, batch.steps.sequence_count, config.epochs, config.minibatches
        )
        self._run_steps(batch.steps, tf.constant(indices), tf.constant(batch.schedule, tf.float32))

    def build_metrics(self) -> dict[str, tf.Tensor]:
        return super().build_metrics() | {"learning_rate": self.optimizer.learning_rate.value}

    def get_named_variables(self, names: Mapping[int, str]) -> dict[str, keras.Variable]:
        slots = {key: f"{names[id(owner)]}/{role}" for key, (owner, role) in self._slots.items()}
        named = {slots.get(id(x), x.name): x for x in self.optimizer.variables}
        named["base_learning_rate"] = self.base_learning_rate
        return named | super().get_named_variables(names)

    def _build_steps(self, batch: Batch, indices: tf.Tensor, factors: tf.Tensor) -> None:
        schedule, step_count = Schedule(*tf.unstack(factors)), indices.shape[0]
        decay = schedule.rate_decay if self.config.decay_rate else 1.0
        self.optimizer.learning_rate = self.base_learning_rate * decay

        def take_step(i: tf.Tensor) -> list[tf.Tensor]:
            is_whole = self.config.minibatches == 1
            self.apply_minibatch(
                batch if is_whole else batch.gather_sequences(indices[i]), schedule
            )
            return [i + 1]

        if step_count == 1:
            take_step(0)
        else:
            tf.while_loop(lambda i: i < step_count, take_step, [0], parallel_iterations=1)


def apply_constraints(variables: list[keras.Variable]) -> None:
    """Projects each variable that has a Keras constraint, such as the log standard deviation."""
    for variable in variables:
        if variable.constraint:
            variable.assign(variable.constraint(variable))
