"""What the training loop does besides learning: evaluation, logs, checkpoints, the progress bar."""

import contextlib
import dataclasses
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from acktr_tf.config import NETWORKS, EvaluationConfig, format_algo
from acktr_tf.data.trajectory import Trajectory
from acktr_tf.errors import TrainingError
from acktr_tf.inference.evaluation import Evaluator
from acktr_tf.policies import saved_trunk
from acktr_tf.progress_bar import ProgressBar
from acktr_tf.runs import checkpoints, files, run_directory
from acktr_tf.runs.checkpoints import EPISODE_WINDOW, Snapshot, TrainingState
from acktr_tf.runs.loggers import RunLogger
from acktr_tf.runs.metrics import Row, name_info_metrics
from acktr_tf.training.callbacks import Callback, FunctionCallback
from acktr_tf.training.trainer import Trainer

MAX_NON_FINITE_UPDATES = 10


class BuiltinCallbacks:
    """A trainer's own callbacks. `stack` closes what they keep open between calls of `learn`."""

    def __init__(self, trainer: Trainer, stack: contextlib.ExitStack) -> None:
        request = trainer.request
        is_chief = request.learner_index == 0
        config = request.config.evaluation if is_chief else None
        self._evaluation = [EvaluationCallback(config)] if config else []
        self._recorders: list[Callback] = [StopCallback()]
        if request.progress and is_chief:
            self._recorders.append(ProgressCallback())
        if request.directory:
            # A row is logged before a checkpoint records the logs' sizes.
            logging = LoggingCallback(request.directory, stack)
            self._recorders = [logging, *self._recorders, CheckpointCallback(trainer, logging)]

    def combine_with(self, callbacks: Sequence[Callback]) -> list[Callback]:
        """The user's `callbacks` see the evaluation, and add to the row before it is logged."""
        functions = [x for x in callbacks if isinstance(x, FunctionCallback)]
        others = [x for x in callbacks if not isinstance(x, FunctionCallback)]
        return [*self._evaluation, *others, *self._recorders, *functions]


class EvaluationCallback(Callback):
    """Evaluates every `eval_interval` steps, with its own environments and random numbers."""

    def __init__(self, config: EvaluationConfig) -> None:
        self._config = config
        self._evaluator: Evaluator | None = None

    def on_update_end(self, trainer: Trainer, row: Row) -> None:
        config, state, request = self._config, trainer.state, trainer.request
        if state.steps // config.eval_interval == state.evaluated_steps // config.eval_interval:
            return
        seed = request.config.run.seed
        self._evaluator = self._evaluator or Evaluator(
            trainer.policy, request.eval_env_config, config.eval_episodes, seed, cores=request.cores
        )
        trainer.evaluation = self._evaluator.run_episodes(config.eval_greedy, state.steps)

    def close(self) -> None:
        evaluator, self._evaluator = self._evaluator, None
        if evaluator:
            evaluator.close()


class LoggingCallback(Callback):
    """Writes config.json, a custom network's graph, the CSV logs and TensorBoard's events."""

    is_interruptible = False
    logger: RunLogger

    def __init__(self, directory: Path, stack: contextlib.ExitStack) -> None:
        self.directory, self._stack = directory, stack

    def on_training_start(self, trainer: Trainer) -> None:
        request = trainer.request
        steps = {} if request.has_steps else {"steps": trainer.target_steps}
        schedule = {} if request.has_schedule else {"schedule_steps": trainer.target_steps}
        run_directory.write_metadata(self.directory, request.metadata | steps | schedule)
        if hasattr(self, "logger"):
            return
        if request.config.network.network not in NETWORKS and not trainer.state.checkpoint_names:
            with files.stage_saved_model(self.directory / run_directory.NETWORK) as path:
                saved_trunk.save_trunk(trainer.agent.policy.trunk, path)
        start_date = time.time() - (time.monotonic() - request.start_time)
        self.logger = RunLogger(self.directory, request.metadata["env"], start_date, trainer.state)
        self._stack.callback(self.logger.close)

    def on_update_end(self, trainer: Trainer, row: Row) -> None:
        trajectory = trainer.trajectory
        pairs = zip(trajectory.episode_statistics, trajectory.episode_timestamps, strict=True)
        episodes = [(e.episode_return, e.length, t - trainer.start_time, e.info) for e, t in pairs]
        self.logger.write_update(episodes, row)
        if evaluation := trainer.evaluation:
            self.logger.write_evaluation(
                {
                    "total_timesteps": row["total_timesteps"],
                    "time_elapsed": row["time_elapsed"],
                    "mean_return": evaluation.mean,
                    "std_return": evaluation.std,
                    "mean_length": statistics.fmean(evaluation.lengths),
                    "episodes": len(evaluation.returns),
                    "greedy": int(evaluation.greedy),
                }
                | name_info_metrics(evaluation.info)
            )


class StopCallback(Callback):
    """Stops at `stop_at_return`, or after `MAX_NON_FINITE_UPDATES` skipped updates in a row."""

    is_interruptible = False
    _skipped_steps, _consecutive_count = float("inf"), 0

    def on_update_end(self, trainer: Trainer, row: Row) -> None:
        state, settings = trainer.state, trainer.request.config.settings
        if trainer.evaluation:
            state.evaluations += 1
            state.evaluated_steps, state.evaluated_return = state.steps, trainer.evaluation.mean
            if state.has_reached_target(settings):
                trainer.request_stop()
        has_skipped = row["skipped_steps"] > self._skipped_steps
        self._skipped_steps = row["skipped_steps"]
        self._consecutive_count = self._consecutive_count + 1 if has_skipped else 0
        if self._consecutive_count >= MAX_NON_FINITE_UPDATES:
            names = [
                f"{n} (now {settings[n]})" for n in ("learning_rate", "max_kl") if n in settings
            ]
            raise TrainingError(
                f"The gradient or its statistics were not finite in {self._consecutive_count} "
                f"updates in a row, up to step {trainer.state.steps}. Check the network, or "
                f"reduce {' or '.join(names)}."
            )


class BestPolicyTracker:
    """Holds in `unsaved` the best policy, from `read_arrays`, until a checkpoint writes it."""

    def __init__(self, read_arrays: Callable[[], dict[str, np.ndarray]], num_envs: int) -> None:
        self.unsaved: Snapshot | None = None
        self._read_arrays = read_arrays
        self._envs_in_first_episode = set(range(num_envs))

    def record_episodes(self, env_indices: list[int], state: TrainingState) -> None:
        """Scores the current policy, in whose rollout `env_indices` finished an episode."""
        self._envs_in_first_episode.difference_update(env_indices)
        # Short episodes finish first after a start or a resume, which biases the mean.
        if not self._envs_in_first_episode and state.episodes >= EPISODE_WINDOW and state.steps:
            self._keep_if_best(state.score, state)

    def record_evaluation(self, state: TrainingState) -> None:
        """Scores the current policy. The first evaluation replaces a ranking by training."""
        if state.evaluations == 1:
            state.best_return = None
        self._keep_if_best(state.evaluated_return, state)

    def _keep_if_best(self, score: float | None, state: TrainingState) -> None:
        if score is not None and (state.best_return is None or score > state.best_return):
            state.best_return = score
            self.unsaved = self._read_arrays(), dataclasses.replace(state)


class CheckpointCallback(Callback):
    """Saves at the start, every `checkpoint_seconds` and at the end, with the sizes of the logs."""

    is_interruptible = False

    def __init__(self, trainer: Trainer, logging: LoggingCallback) -> None:
        self._logging, self._saved_seconds = logging, trainer.state.seconds
        self._variables = trainer.agent.get_named_variables()
        num_envs = trainer.request.config.batch.num_envs
        self._best = BestPolicyTracker(trainer.agent.copy_model_arrays, num_envs)

    def on_training_start(self, trainer: Trainer) -> None:
        if trainer.state.steps == 0:
            self._save_checkpoint(trainer)

    def on_rollout_end(self, trainer: Trainer, trajectory: Trajectory) -> None:
        if not (trainer.request.config.evaluation or trainer.state.evaluations):
            env_indices = [episode.env_index for episode in trajectory.episode_statistics]
            self._best.record_episodes(env_indices, trainer.state)

    def on_update_end(self, trainer: Trainer, row: Row) -> None:
        state = trainer.state
        if trainer.evaluation:
            self._best.record_evaluation(state)
        is_due = state.seconds - self._saved_seconds >= trainer.request.checkpoint_seconds
        # A new column rewrites its log, which the last checkpoint then no longer describes.
        if is_due or self._logging.logger.get_added_columns() != state.log_columns:
            self._save_checkpoint(trainer)

    def on_training_end(self, trainer: Trainer) -> None:
        if trainer.state.seconds > self._saved_seconds:
            self._save_checkpoint(trainer)

    def _save_checkpoint(self, trainer: Trainer) -> None:
        state, logger = trainer.state, self._logging.logger
        trainer.agent.wait_for_background_update()
        state.log_sizes, state.log_columns = logger.sync_files(), logger.get_added_columns()
        directory = self._logging.directory
        checkpoints.save_checkpoint(directory, self._variables, state, self._best.unsaved)
        self._best.unsaved, self._saved_seconds = None, state.seconds


class ProgressCallback(Callback):
    """Prints the run's first line, and shows a progress bar, on standard error."""

    is_interruptible = False
    _bar: ProgressBar | None = None

    def on_training_start(self, trainer: Trainer) -> None:
        if self._bar is None:
            print(format_summary(trainer), file=sys.stderr)
        steps, target = trainer.state.steps, trainer.target_steps
        total = target + (steps - target) % trainer.request.config.batch.size
        self._bar = ProgressBar(total=total, initial=steps, file_interval=5, miniters=1)

    def on_update_end(self, trainer: Trainer, row: Row) -> None:
        assert self._bar is not None
        scores = {"return": row["eprewmean"], "evaluation": trainer.state.evaluated_return}
        texts = [f"{name} {value:.5g}" for name, value in scores.items() if value is not None]
        self._bar.set_postfix_str(", ".join(texts), refresh=False)
        self._bar.update(trainer.request.config.batch.size)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def format_summary(trainer: Trainer) -> str:
    """Returns the algorithm, environment, batch, networks and device, in one line."""
    metadata, policy = trainer.request.metadata, trainer.agent.policy
    batch = trainer.request.config.batch
    pairs = zip(policy.spaces.observations, policy.network_names, strict=False)
    networks = ", ".join(f"{name} for {spec.name} {tuple(spec.shape)}" for spec, name in pairs)
    env, steps = metadata["env"], trainer.state.steps
    if (probability := metadata.get("sticky_actions")) is not None:
        text = (
            f"sticky actions, probability {probability:g}" if probability else "no sticky actions"
        )
        env += f" ({text}; frame skip 4)" if metadata["family"] == "atari" else f" ({text})"
    return (
        f"{format_algo(metadata)} ({metadata['preset']}) on {env}, {batch.num_envs} environments × "
        f"{batch.rollout_steps} steps a batch. Network: {networks}. "
        f"Device: {trainer.device.description}."
        + (f" Learners: {count}." if (count := trainer.request.num_learners) > 1 else "")
        + (f" Resuming from step {steps:,}." if steps else "")
    )
