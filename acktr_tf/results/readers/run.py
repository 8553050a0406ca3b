"""One run, of this package or another program, read from its files."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import numpy as np

from acktr_tf.config import FUNCTION_PREFIX
from acktr_tf.errors import UsageError
from acktr_tf.results.readers import published, tasks
from acktr_tf.results.readers.discovery import RunFiles
from acktr_tf.results.readers.evaluations import Evaluations, read_evaluations
from acktr_tf.results.readers.history import BEST_WINDOW, WINDOW, History, get_last_value
from acktr_tf.results.readers.log_file import NoHeaderError
from acktr_tf.results.readers.monitor import Monitor, read_monitors
from acktr_tf.results.readers.progress import Progress, read_progress
from acktr_tf.runs import run_directory

FRAMES_PER_STEP = 4
ENV_MODIFIERS = ("env_kwargs", "wrappers", "frame_stack")


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """A run. Only runs of this package have a `config`, or both episodes and `progress`.

    Attributes:
        info_means: `success_rate` and each `info/KEY` over the last 100 training episodes.
    """

    path: Path
    env: str | None
    history: History
    config: dict[str, Any]
    progress: Progress | None
    notes: list[str]
    evaluations: Evaluations | None = None
    info_means: dict[str, float] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def task(self) -> tasks.Task:
        name = tasks.split_id(self.env)[0] if self.env else None
        return tasks.Task(name, bool(self.config.get("pixels")))

    @property
    def is_env_unidentified(self) -> bool:
        """Whether the environment was a Python function of which only the name is stored."""
        is_function = bool(self.config) and str(self.env).startswith(FUNCTION_PREFIX)
        return is_function and not self.config.get("env_fingerprint")

    @property
    def env_modifiers(self) -> dict[str, Any]:
        """Those of `ENV_MODIFIERS` that differ from their defaults."""
        values = {name: self.config.get(name) for name in ENV_MODIFIERS}
        default_frame_stack = run_directory.get_default_frame_stack(self.config)
        return {name: x for name, x in values.items() if x and x != default_frame_stack}

    @property
    def has_reached_target(self) -> bool:
        """Whether its last evaluation stopped the run, at `stop_at_return`."""
        target = self.config.get("stop_at_return")
        return bool(
            self.evaluations and target is not None and self.evaluations.returns[-1] >= target
        )

    @property
    def is_finished(self) -> bool:
        return (self.trained_steps or 0) >= self.config.get("steps", 0) or self.has_reached_target

    @functools.cached_property
    def env_variant(self) -> str:
        """A key that is equal for the runs of a task whose environments are known to be equal."""
        source = str(self.path) if self.is_env_unidentified else self.config.get("env_fingerprint")
        return json.dumps([source, self.env_modifiers], sort_keys=True)

    @property
    def version(self) -> str | None:
        return tasks.split_id(self.env)[1] if self.env else None

    @property
    def episodes(self) -> int | None:
        return self._get_total(self.history.episodes)

    @functools.cached_property
    def steps(self) -> int | None:
        """The steps of the finished episodes, or those that a progress file counts."""
        return self._get_total(self.history.steps)

    @functools.cached_property
    def trained_steps(self) -> int | None:
        """The steps including those of unfinished episodes, if they are logged."""
        logs = (self.progress and self.progress.history, self.evaluations)
        counts = [self.steps, *(get_last_value(log.steps) for log in logs if log)]
        return max((round(count) for count in counts if count is not None), default=None)

    @property
    def batch_size(self) -> int | None:
        return self.config.get("num_envs", 0) * self.config.get("rollout_steps", 0) or None

    @property
    def steps_per_second(self) -> float | None:
        return self.progress.steps_per_second if self.progress else None

    @property
    def updates(self) -> np.ndarray:
        """The cumulative update count at each point of the history."""
        if not self.progress or not len(self.progress.updates):
            return np.full_like(self.history.steps, np.nan)
        steps, updates = self.progress.history.steps, self.progress.updates
        return np.interp(self.history.steps, np.append(0, steps), np.append(0, updates))

    def _get_total(self, counts: np.ndarray) -> int | None:
        if not len(counts) and self.history.returns is not None:
            return 0
        total = get_last_value(counts)
        return None if total is None else round(total)


def read_run(files: RunFiles, *, env: str | None = None, frames: bool = False) -> Run:
    """Reads the run that consists of `files`.

    Args:
        env: the task, for logs that name none.
        frames: whether another program's Atari monitor files count frames and not steps.
    """
    config = run_directory.read_metadata(files.config) if files.config else {}
    monitor, progress = _read_logs(files)
    history, notes = monitor.history, monitor.notes + (progress.notes if progress else [])
    evaluations, info_means = _read_evaluations(files, notes), monitor.info_means
    if files.evaluations and not files.monitors:
        history = dataclasses.replace(history, returns=None)  # Its episodes are unknown, not 0.
    if progress and not len(history.steps) and not (config and files.monitors):
        history, info_means = progress.history, progress.info_means
        notes.append(
            "Only a progress file has data, so the score is its logger's running mean, which in "
            "some programs covers fewer than 100 episodes."
        )
    env = config.get("env") or monitor.env or env
    run = Run(files.path, env, history, config, progress, notes, evaluations, info_means)
    if not config and history.returns is not None:
        run = _convert_frames_to_steps(run, frames)
    return dataclasses.replace(run, notes=run.notes + _collect_caveats(run))


def _read_logs(files: RunFiles) -> tuple[Monitor, Progress | None]:
    try:
        monitor = read_monitors(files.monitors)
    except NoHeaderError as error:
        if files.path.is_dir() or "monitor" in files.path.name.lower():
            raise
        try:
            return read_monitors([]), read_progress(files.path)
        except NoHeaderError:
            raise UsageError(
                f"{error} It is not a progress file either, so its format is not supported."
            ) from None
    # Another program's progress file may count one worker only, so monitor files take precedence.
    if files.progress and (files.config or not len(monitor.history.steps)):
        return monitor, read_progress(files.progress)
    return monitor, None


def _read_evaluations(files: RunFiles, notes: list[str]) -> Evaluations | None:
    try:
        return read_evaluations(files.evaluations, notes) if files.evaluations else None
    except UsageError as error:
        # Another program may use the name for anything, which must not hide its training logs.
        if files.config or not (files.monitors or files.progress):
            raise
        notes.append(f"Its evaluations were skipped. {error}")
        return None


def _convert_frames_to_steps(run: Run, frames: bool) -> Run:
    """Converts the lengths if `frames` is set. A monitor file does not state their unit."""
    if frames and (run.task.suite == "atari" or run.env is None or "NoFrameskip" in run.env):
        history = dataclasses.replace(run.history, steps=run.history.steps / FRAMES_PER_STEP)
        note = f"Its lengths count frames, and were divided by {FRAMES_PER_STEP} to give steps."
        return dataclasses.replace(run, history=history, notes=[*run.notes, note])
    if run.task.suite == "atari":
        note = (
            "Its lengths are taken as agent steps. If they count frames, as Stable-Baselines3's "
            "do on Atari, add --frames."
        )
        return dataclasses.replace(run, notes=[*run.notes, note])
    return run


def _collect_caveats(run: Run) -> list[str]:
    notes = []
    if not run.is_finished:
        notes.append(f"Unfinished: {run.trained_steps or 0:,} of {run.config['steps']:,} steps.")
    if run.config.get("init_from"):
        notes.append("It starts from another run's policy, whose steps are not counted.")
    if run.is_env_unidentified:
        notes.append(
            "Its environment was a Python function and its config.json has no env_fingerprint, "
            "so it is not pooled with other seeds."
        )
    if run.evaluations and get_last_value(run.history.scores) is None:
        notes.append("It logs no training return, so it has test scores only.")
    elif run.episodes == 0:
        notes.append("No episode has finished, so it has no score.")
    elif get_last_value(run.history.scores) is None:
        notes.append("It logs no return, so it has no score.")
    elif run.episodes and run.episodes < WINDOW:
        notes.append(f"Its last-100 mean covers only {run.episodes} of 100 episodes.")
    returns = run.history.returns
    if not run.config and run.task.suite == "atari" and returns is not None and run.episodes:
        random, human = published.get_random_and_human_scores(run.task.published_name)
        # On a few games, such as VideoPinball, a random policy can reach human level.
        if returns[:BEST_WINDOW].mean() > max(human, 2 * random):
            notes.append(
                "It is above human level from its first episodes. If it evaluates or continues "
                "a trained policy, its steps are not comparable with published ones."
            )
    return notes
