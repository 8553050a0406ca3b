"""The one training loop: collect a trajectory, update the agent, and tell the callbacks."""

import contextlib
import numbers
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

from acktr_tf.config import POSITIVE, validate_value
from acktr_tf.data.collector import Collector
from acktr_tf.data.trajectory import Trajectory
from acktr_tf.envs.env_config import EnvArgument
from acktr_tf.envs.vector.base import VectorEnv
from acktr_tf.envs.vector.sharding import generate_env_seeds, open_shards
from acktr_tf.errors import TrainingError, UsageError
from acktr_tf.interrupts import Interrupts
from acktr_tf.runs import checkpoints, run_directory
from acktr_tf.runs.checkpoints import Checkpoint, TrainingState
from acktr_tf.runs.csv_logs import validate_column_name
from acktr_tf.runs.metrics import COLUMNS, Row, average_infos, name_info_metrics
from acktr_tf.training import distribute, resources
from acktr_tf.training.callbacks import Callback, validate_callbacks
from acktr_tf.training.communicator import Communicator
from acktr_tf.training.request import TrainingRequest, resolve_request

if TYPE_CHECKING:
    from acktr_tf.inference.evaluation import Evaluation
    from acktr_tf.inference.trained_policy import TrainedPolicy


class Trainer:
    """An agent with its environments, which can learn repeatedly. Close it, or use `with`.

    Args:
        env, **arguments: as for `acktr_tf.train`. Without `out`, nothing is written. With it, the
            run in that directory is resumed. `steps` is optional: see `learn`. It has one learner.

    Attributes:
        policy: the current policy, with the interface of `acktr_tf.load`. It changes as the agent
            learns, and stays usable after `close`.
        state: the counters, such as `steps`, `episodes` and `score`.
        target_steps: the step count at which the current call of `learn` ends.
        trajectory: the last rollout. Of other learners' environments it has only the episodes.
        evaluation: the `Evaluation` that followed the current update, or None.
        start_time: the `time.monotonic()` at which the run would have begun, had it never paused.
    """

    policy: TrainedPolicy
    trajectory: Trajectory
    evaluation: Evaluation | None = None

    def __init__(self, env: EnvArgument | None = None, **arguments: Any) -> None:
        request, checkpoint = resolve_request(env=env, **arguments), None
        if request.num_learners > 1:
            source = "TF_CONFIG" if request.is_in_cluster else "num_learners"
            raise UsageError(
                f"{source} specifies {request.num_learners} learners, but a Trainer has one. Use "
                "acktr_tf.train."
            )
        with contextlib.ExitStack() as stack:
            if directory := request.directory:
                stack.enter_context(run_directory.lock_run_directory(directory, request.metadata))
                checkpoint = checkpoints.load_latest_checkpoint(directory, skip_corrupt=True)
            state = checkpoint.state if checkpoint else TrainingState()
            self._open(request, checkpoint, state, None, stack)

    @classmethod
    def from_request(
        cls,
        request: TrainingRequest,
        checkpoint: Checkpoint | None,
        state: TrainingState,
        communicator: Communicator | None,
    ) -> Self:
        """For a caller that has locked the run directory, and loaded its `checkpoint`.

        Args:
            state: that of the chief's checkpoint, or a new one.
        """
        trainer = cls.__new__(cls)
        with contextlib.ExitStack() as stack:
            trainer._open(request, checkpoint, state, communicator, stack)
        return trainer

    def _open(
        self,
        request: TrainingRequest,
        checkpoint: Checkpoint | None,
        state: TrainingState,
        communicator: Communicator | None,
        stack: contextlib.ExitStack,
    ) -> None:
        self.request, self._row = request, Row()
        self.state, self._communicator = state, communicator
        self._unusable_reason: str | None = None
        self._error: BaseException | None = None
        resources.check_rollout_memory(request.learner_config, request.spaces)
        self._envs = stack.enter_context(contextlib.ExitStack())
        self._shards: Sequence[VectorEnv] = self._open_envs()
        self._collector: Collector | None = None
        # TensorFlow loads only now: errors are reported at once, and workers start meanwhile.
        from acktr_tf.training import devices, setup
        from acktr_tf.training.builtin_callbacks import BuiltinCallbacks

        self.device, shard_count = devices.select_device(request), len(self._shards)
        self._use_device = setup.create_device_scope(request, shard_count, self.device.name)
        with self._use_device():
            agent, self.policy = setup.build_agent(
                request, shard_count, self.device.name, state, communicator
            )
            self.agent = stack.enter_context(contextlib.closing(agent))
            setup.restore_agent(agent, request, checkpoint)
            if communicator:
                distribute.broadcast_variables(communicator, agent.get_named_variables())
        self._setup_seconds = self.state.seconds + time.monotonic() - request.start_time
        self._builtin_callbacks = BuiltinCallbacks(self, stack)
        self._resources = stack.pop_all()

    def learn(
        self, steps: float, callbacks: Sequence[Callback | Callable[[Row], object]] = ()
    ) -> TrainingState:
        """Trains for `steps` more steps, rounded up to whole batches, and returns `state`.

        Rates decay over the trainer's `steps` or `schedule_steps`, or else over this call.
        An exception from an environment or a callback, or a signal, is raised after a checkpoint.
        """
        state, callbacks = self.state, validate_callbacks(callbacks)
        if self._unusable_reason:
            raise TrainingError(f"This Trainer cannot learn: {self._unusable_reason}.")
        self.target_steps = state.steps + validate_value("steps", steps, int, POSITIVE)
        if not self.request.has_schedule:
            self.agent.schedule = range(state.steps, self.target_steps)
        self._callbacks = self._builtin_callbacks.combine_with(callbacks)
        self._is_stop_requested, self._error = False, None
        self.start_time = time.monotonic() - max(state.seconds, self._setup_seconds)
        self._interrupts = Interrupts()
        with self._interrupts, self._use_device(), contextlib.ExitStack() as stack:
            self._unusable_reason = "it is inside `learn`, or an update has failed"
            for callback in self._callbacks:
                stack.callback(callback.close)
            self._notify("on_training_start")
            while state.steps < self.target_steps:
                if not (trajectory := self._exchange_status(self._collect_unless_stopping())):
                    break
                self.trajectory = trajectory
                state.record_episodes(self.trajectory.episode_statistics)
                self.evaluation = None
                self._notify("on_rollout_end", self.trajectory)
                metrics = self.agent.update(self.trajectory, state.steps)
                state.steps += self.request.config.batch.size
                state.updates += 1
                state.seconds = time.monotonic() - self.start_time
                self._row = self._get_progress_metrics() | metrics | self._row
                self._notify("on_update_end", self._row)
                self._row = {}
            # Outside `_use_device`, BLAS has more threads, and would round differently.
            self.agent.wait_for_background_update()
            self._notify("on_training_end")
            if self._communicator:
                # The other learners end only after the chief's checkpoint.
                self._exchange_status(None)
                self._communicator.is_stop_agreed = True
            self._unusable_reason = None
            if self._error:
                raise self._error
        return state

    def log_metric(self, name: str, value: float) -> None:
        """Adds a column to the current row of progress.csv, and a scalar to TensorBoard."""
        validate_column_name(name)
        if name in COLUMNS:
            raise UsageError(f"{name!r} is a built-in metric. Choose another name.")
        number = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
        if not isinstance(number, numbers.Real):
            raise UsageError(f"The metric {name!r} must be a number, not {value!r}.")
        self._row[name] = float(number)

    def request_stop(self) -> None:
        """Makes `learn` save and return after the current update."""
        self._is_stop_requested = True

    def close(self) -> None:
        """Ends the workers and threads, and unlocks the run directory."""
        self._unusable_reason = "it is closed"
        self._collector = None
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _open_envs(self) -> Sequence[VectorEnv]:
        request = self.request
        num_envs = request.learner_config.batch.num_envs
        return self._envs.enter_context(open_shards(request.env_config, num_envs, request.cores))

    def _collect_unless_stopping(self) -> Trajectory | None:
        if self._is_stop_requested or self._error:
            return None
        if not (trajectory := self._call_deferring_errors(self._collect_trajectory)):
            # An interrupted environment may be in the middle of a step.
            self._shards, self._collector = [], None
        return trajectory

    def _exchange_status(self, trajectory: Trajectory | None) -> Trajectory | None:
        """Adds the other learners' episodes. Returns None if any learner has no `trajectory`."""
        if self._communicator:
            # Collectives keep their order, since the background thread's all come before this one.
            self.agent.wait_for_background_update()
            self._error, trajectory = distribute.exchange_status(
                self._communicator, self._error, trajectory
            )
        return trajectory

    def _collect_trajectory(self) -> Trajectory:
        config, steps = self.request.config, self.state.steps
        index, count = self.request.learner_index, self.request.num_learners
        if not self._collector:
            if not self._shards:
                self._envs.close()
                self._shards = self._open_envs()
            sample = self.agent.sample_actions
            seeds = generate_env_seeds(config.run.seed, steps, config.batch.num_envs)[index::count]
            self._collector = Collector(self._shards, sample, config.batch.rollout_steps, seeds)
        # A step's index seeds its action, so this learner's follow those of the earlier learners.
        quotient, remainder = divmod(config.batch.num_envs, count)
        offset = (index * quotient + min(index, remainder)) * config.batch.rollout_steps
        return self._collector.collect_trajectory(steps + offset)

    def _notify(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            if not callback.is_interruptible:
                getattr(callback, hook)(self, *arguments)
            elif not self._error:
                self._call_deferring_errors(getattr(callback, hook), self, *arguments)

    def _call_deferring_errors[T](self, function: Callable[..., T], *arguments: Any) -> T | None:
        """For code that does not change the agent, which can be saved whatever stops that code."""
        try:
            with self._interrupts.allow_signals():
                return function(*arguments)
        except BaseException as error:
            self._error = error
            return None

    def _get_progress_metrics(self) -> Row:
        state = self.state
        lengths = [length for _, length in state.recent_episodes]
        return {
            "total_timesteps": state.steps,
            "time_elapsed": state.seconds,
            "fps": state.steps / state.seconds,
            "eprewmean": state.score,
            "eplenmean": statistics.fmean(lengths) if lengths else None,
            "nupdates": state.updates,
            "episodes": state.episodes,
        } | name_info_metrics(average_infos(state.recent_infos))
