"""The hooks of `Trainer.learn`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from acktr_tf.data.trajectory import Trajectory
from acktr_tf.errors import UsageError
from acktr_tf.runs.metrics import Row

if TYPE_CHECKING:
    from acktr_tf.training.trainer import Trainer


class Callback:
    """A subclass overrides any of these hooks.

    The policy does not change while a hook runs. A hook may use `trainer.policy`,
    `trainer.log_metric` and `trainer.request_stop`. If it raises, the run saves and stops, and
    `learn` raises that exception.
    """

    is_interruptible = True
    """False for the hooks that write the run, which signals wait for and which always run."""

    def on_training_start(self, trainer: Trainer) -> None: ...

    def on_rollout_end(self, trainer: Trainer, trajectory: Trajectory) -> None:
        """The policy is still the one that acted. The state has its episodes, not its steps."""

    def on_update_end(self, trainer: Trainer, row: Row) -> None:
        """`row` is about to go to progress.csv. `trainer.evaluation` is set if one was due."""

    def on_training_end(self, trainer: Trainer) -> None:
        """`learn` has reached its steps, or a stop was requested."""

    def close(self) -> None:
        """Ends each call of `learn`, also after an exception."""


class FunctionCallback(Callback):
    """Passes each row to the user's `function`, once it is logged."""

    def __init__(self, function: Callable[[Row], object]) -> None:
        self._function = function

    def on_update_end(self, trainer: Trainer, row: Row) -> None:
        self._function(row)


def validate_callbacks(callbacks: Any) -> list[Callback]:
    """Accepts a `Callback` or a function of a row, or a list of those."""
    items = callbacks if isinstance(callbacks, list | tuple) else [callbacks]
    for item in items:
        if isinstance(item, type) or not (isinstance(item, Callback) or callable(item)):
            raise UsageError(
                f"A callback must be an instance of acktr_tf.Callback or a function, not {item!r}."
            )
    return [item if isinstance(item, Callback) else FunctionCallback(item) for item in items]
