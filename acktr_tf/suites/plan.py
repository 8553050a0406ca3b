"""Expands studies and a request into a list of validated jobs."""

import contextlib
import dataclasses
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from acktr_tf.config import ALGOS, EVALUATION_SETTINGS, FIELDS, Config, between, validate_value
from acktr_tf.envs.env_config import EnvConfig, resolve_env
from acktr_tf.envs.vector.sharding import EnvProperties, inspect_env
from acktr_tf.errors import UsageError
from acktr_tf.presets import Settings
from acktr_tf.results.readers.tasks import split_id
from acktr_tf.runs.run_directory import read_stored_metadata
from acktr_tf.training.request import resolve_arguments

Methods = dict[str, Settings]
"""Each method's settings, under the name of its directory."""

PAPER_ALGOS = ("acktr", "a2c", "trpo")
_ENV_TYPE_LABELS = {
    "atari": "Atari games",
    "state": "tasks from state",
    "pixels": "tasks from pixels",
}


def get_default_methods(env_type: str) -> Methods:
    return {algo: {"algo": algo} for algo in ALGOS}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """A set of methods, each run on each task.

    Attributes:
        name: its directory. A suite's only study needs none.
        steps: the default step count for each `env_type` that it accepts.
        methods: returns the methods for an `env_type`.
        task_lists: aliases for lists of tasks.
        timed: whether it measures speed, so that its jobs must run alone.
    """

    name: str = ""
    tasks: Sequence[str]
    steps: Mapping[str, float]
    methods: Callable[[str], Methods] = get_default_methods
    task_lists: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    pixels: bool = False
    timed: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Request:
    """The user's arguments. Empty `tasks` are each study's own, and empty `algos` are all."""

    out: Path
    tasks: Sequence[str] = ()
    algos: Sequence[str] = ()
    seeds: int = 3
    overrides: Settings = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SuiteJob:
    """One call of `acktr_tf.train`. `name` is its directory's path inside the suite."""

    name: str
    directory: Path
    arguments: dict[str, Any]
    config: Config
    metadata: dict[str, Any]
    timed: bool


def plan_jobs(studies: Sequence[Study], request: Request) -> list[SuiteJob]:
    """Returns the jobs, seed by seed, so that a suite stopped early still covers every method."""
    validate_value("seeds", request.seeds, int, between(1, 1000))
    jobs = {job.name: job for study in studies for job in _generate_jobs(study, request)}
    if unmatched := set(request.algos) - {
        name for job in jobs.values() for name in _get_method_names(job)
    }:
        known = {name for s in studies for env_type in s.steps for name in s.methods(env_type)}
        raise UsageError(
            f"No job has the method {min(unmatched)!r}. The methods, some only for certain tasks, "
            f"are {', '.join(sorted(known))}."
        )
    return sorted(jobs.values(), key=lambda job: job.config.run.seed)


def _get_method_names(job: SuiteJob) -> tuple[str, str]:
    return job.config.run.algo, job.directory.parent.name


def _generate_jobs(study: Study, request: Request) -> Iterator[SuiteJob]:
    cache: dict[str, EnvProperties] = {}

    def get_properties(env_config: EnvConfig) -> EnvProperties:
        if (key := json.dumps([env_config.to_metadata(), env_config.action_masks])) not in cache:
            cache[key] = inspect_env(env_config)
        return cache[key]

    for task in _resolve_tasks(study, request):
        # Creating the environment also detects a missing package or OpenGL before any job starts.
        env_type, task_directory = get_properties(task).env_type, _get_directory_name(task)
        if env_type not in study.steps:
            accepted = " and ".join(_ENV_TYPE_LABELS[name] for name in study.steps)
            raise UsageError(f"This suite is for {accepted}, and {task.name} is not one of them.")
        defaults = dict(
            env=task.name, pixels=task.pixels, preset="paper", steps=study.steps[env_type]
        )
        for method, settings in study.methods(env_type).items():
            if request.algos and {method, settings["algo"]}.isdisjoint(request.algos):
                continue
            for seed in range(request.seeds):
                name = Path(study.name, task_directory, method, f"seed{seed}")
                # A method's settings take precedence over `overrides`, so its name stays accurate.
                arguments = defaults | request.overrides | settings | {"seed": seed}
                yield _create_job(name, arguments, study, request, get_properties)


def _create_job(
    name: Path,
    arguments: dict[str, Any],
    study: Study,
    request: Request,
    get_properties: Callable[[EnvConfig], EnvProperties],
) -> SuiteJob:
    directory, stored = request.out / name, None
    # A directory that cannot be resumed fails its own job, and not the plan.
    with contextlib.suppress(UsageError, OSError):
        stored = read_stored_metadata(directory)
    # A method may not use some overrides, but every method can be evaluated.
    optional = request.overrides.keys() - EVALUATION_SETTINGS
    try:
        resolved = resolve_arguments(
            optional, get_properties, out=directory if stored else None, **arguments
        )
    except UsageError as error:
        raise UsageError(f"{name.parent}: {error}") from None
    unused = FIELDS.keys() - resolved.config.settings.keys()
    return SuiteJob(
        name=name.as_posix(),
        directory=directory,
        arguments={key: value for key, value in arguments.items() if key not in unused},
        config=resolved.config,
        metadata=resolved.metadata,
        timed=study.timed,
    )


def _resolve_tasks(study: Study, request: Request) -> list[EnvConfig]:
    names, overrides = request.tasks or study.tasks, request.overrides
    expanded = [task for name in names for task in study.task_lists.get(name.lower(), [name])]
    options = {n: overrides[n] for n in ("wrappers", "frame_stack", "info_keys") if n in overrides}
    return [
        resolve_env(name, overrides.get("env_kwargs"), study.pixels, **options) for name in expanded
    ]


def _get_directory_name(task: EnvConfig) -> str:
    """Returns the task's name without its version, if that resolves to the same version."""
    unversioned = split_id(task.name)[0]
    return re.sub(
        r"[^\w.-]", "_", unversioned if resolve_env(unversioned).name == task.name else task.name
    )
