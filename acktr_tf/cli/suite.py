"""`acktr suite`."""

import functools
import importlib.util
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from acktr_tf.cli import train
from acktr_tf.cli.command import (
    HELP_FLAGS,
    define_number,
    exit_with_error,
    get_present_flags,
    run_command,
)
from acktr_tf.errors import TrainingError, UsageError
from acktr_tf.presets import Settings
from acktr_tf.results.reports.table import format_rows
from acktr_tf.results.suite_report import write_suite_report
from acktr_tf.settings_file import SettingsFile, read_settings_file
from acktr_tf.suggestions import normalize_name
from acktr_tf.suites.catalog import SUITES
from acktr_tf.suites.plan import Request, Study, SuiteJob, plan_jobs
from acktr_tf.suites.pool import LocalPool, Pool
from acktr_tf.suites.runner import run_jobs
from acktr_tf.suites.status import read_status

# The arguments of `train` that the suite itself sets for each job.
_JOB_ARGUMENTS = {"env", "pixels", "algo", "seed", "out", "cores", "progress"}
_USAGE = """
Usage: acktr suite {name} --out=DIR [--flag=value ...]

{description}

The same command skips finished runs and resumes the others. A suite ends by writing its tables and
figures into --out. A setting of `acktr train` applies to all of its jobs.
"""


def run_suite(name: str, argv: Sequence[str]) -> None:
    """Runs the suite `name` with the flags in `argv`, or lists the suites for a help flag."""
    if name in HELP_FLAGS:
        lines = (f"{n:<15}{suite.description.splitlines()[0]}" for n, suite in SUITES.items())
        description = "\n".join([*lines, "", "`acktr suite NAME --help` lists a suite's flags."])
        print(_USAGE.format(name="NAME", description=description).strip())
        return
    if not (suite := SUITES.get(normalize_name(name))):
        exit_with_error(UsageError(f"{name!r} is not a suite. Use {', '.join(SUITES)}."))
    run_command(
        _USAGE.format(name=name, description=suite.description),
        functools.partial(_define_flags, suite.studies, suite.algos),
        functools.partial(_run_studies, suite.studies),
        argv,
    )


def _define_flags(studies: Sequence[Study], algos: Sequence[str], values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "The suite's directory.", values)
    if len(studies) > 1:
        names = ",".join(study.name for study in studies)
        flags.DEFINE_list("studies", names, "The studies to run.", values)
    flags.DEFINE_list("tasks", [], "Comma-separated tasks, instead of the paper's.", values)
    algos_help = "Comma-separated algorithms, or methods as --dry_run names them."
    flags.DEFINE_list("algos", list(algos), algos_help, values)
    define_number("seeds", Request.seeds, "Runs of each method on each task.", values)
    define_number("steps", None, "Agent steps of each run. By default, as above.", values)
    flags.DEFINE_string("preset", None, "paper, the default, or tuned.", values)
    flags.DEFINE_bool("dry_run", False, "List the jobs, and run none.", values)
    define_number("cores", None, "This machine's cores to use. By default, all.", values)
    cores_help = "By default 1, or cores / jobs when there are fewer jobs than cores."
    define_number("cores_per_job", None, cores_help, values)
    flags.DEFINE_string(
        "ray_address", None, "Run on the Ray cluster at HOST:PORT, or auto.", values
    )
    define_number("gpus_per_job", None, "GPUs that a job reserves on Ray, such as 0.25.", values)
    train.define_flags(train_values := flags.FlagValues())
    for name in train_values:
        if name not in values and name not in _JOB_ARGUMENTS:
            values[name] = train_values[name]


def _run_studies(studies: Sequence[Study], values: flags.FlagValues, arguments: list[str]) -> None:
    request = _build_request(values, arguments)
    jobs = plan_jobs(_select_studies(studies, values), request)
    _report_unused_overrides(request, jobs)
    if values.dry_run:
        _print_jobs(jobs)
        return
    try:
        failed = run_jobs(jobs, _open_pool(values, request.out))
    except KeyboardInterrupt, SystemExit:
        print("Stopped. The same command resumes the suite.", file=sys.stderr)
        raise
    print(*write_suite_report(request.out), sep="\n")
    if failed:
        names = ", ".join(job.name for job in failed[:5]) + (" and more" * (len(failed) > 5))
        raise TrainingError(
            f"{len(failed)} of {len(jobs)} jobs failed: {names}. The same command retries them."
        )


def _build_request(values: flags.FlagValues, arguments: list[str]) -> Request:
    if arguments:
        raise UsageError(f"A suite takes only flags, not {arguments[0]!r}. Write --tasks=A,B.")
    if not values.out and not values.dry_run:
        raise UsageError("A suite needs --out, the directory for its runs. --help lists the flags.")
    # Without --out, a dry run lists the jobs as they would be in an empty directory.
    out = Path(values.out or os.devnull).expanduser().absolute()
    if out.is_file():
        raise UsageError(f"{out} is a file. Choose a directory for --out.")
    return Request(
        out=out,
        tasks=[name for name in values.tasks if name],
        algos=[name.lower() for name in values.algos if name],
        seeds=values.seeds,
        overrides=_collect_overrides(values),
    )


def _collect_overrides(values: flags.FlagValues) -> Settings:
    """Returns the arguments of `train` for all jobs, from the flags and the settings file."""
    train.define_flags(train_values := flags.FlagValues())
    names = set(train_values) - _JOB_ARGUMENTS - {"config", "dry_run"}
    overrides = {name: x for name, x in get_present_flags(values).items() if name in names}
    if values.config:
        file = read_settings_file(values.config)
        if ignored := ", ".join(sorted(_JOB_ARGUMENTS & file.values.keys())):
            print(f"The suite ignores these keys of {values.config}: {ignored}.", file=sys.stderr)
        # A run's preset values suit its own task and algorithm only.
        omitted = _JOB_ARGUMENTS | file.optional
        choices = SettingsFile({name: x for name, x in file.values.items() if name not in omitted})
        overrides = choices.apply_overrides(overrides).values
    if overrides.get("init_from"):
        # A job on Ray has another working directory.
        overrides["init_from"] = str(Path(overrides["init_from"]).expanduser().absolute())
    return overrides


def _select_studies(studies: Sequence[Study], values: flags.FlagValues) -> Sequence[Study]:
    if len(studies) == 1:
        return studies
    by_name = {study.name: study for study in studies}
    names = [name.lower() for name in values.studies if name] or list(by_name)
    if unknown := set(names) - set(by_name):
        raise UsageError(f"There is no study {min(unknown)!r}. Choose from {', '.join(by_name)}.")
    return [by_name[name] for name in names]


def _report_unused_overrides(request: Request, jobs: list[SuiteJob]) -> None:
    for name, value in request.overrides.items():
        if count := sum(name not in job.arguments for job in jobs):
            print(
                f"{count} jobs ignore --{name}, which their method does not use.", file=sys.stderr
            )
        if count := sum(job.arguments.get(name, value) != value for job in jobs):
            print(f"{count} jobs ignore --{name}, which their study sets.", file=sys.stderr)


def _print_jobs(jobs: list[SuiteJob]) -> None:
    rows = []
    for job in jobs:
        (steps, error_message), config = read_status(job), job.config
        state = "finished" if steps == config.run.steps else f"at {steps:,}" if steps else "new"
        state = f"rejected: {error_message}" if error_message else state
        cells = [job.name, config.run.preset, "batch", f"{config.batch.size:,}"]
        cells += [f"{config.run.steps:,}", "steps", state]
        rows.append({str(index): cell for index, cell in enumerate(cells)})
    print(format_rows(rows, "plain", header=False))
    print(
        f"{len(jobs)} jobs, {sum(job.config.run.steps for job in jobs):,} steps.", file=sys.stderr
    )


def _open_pool(values: flags.FlagValues, out: Path) -> Pool:
    if not values.ray_address:
        if values.gpus_per_job is not None:
            raise UsageError("--gpus_per_job needs --ray_address. Here all jobs share one GPU.")
        pool = LocalPool(values.cores, values.cores_per_job)
        out.mkdir(parents=True, exist_ok=True)
        return pool
    if values.cores is not None:
        raise UsageError("--cores is for one machine. On Ray, use --cores_per_job.")
    if not importlib.util.find_spec("ray"):
        raise UsageError("--ray_address needs Ray on every node: pip install '.[ray]'")
    from acktr_tf.suites.ray_pool import RayPool

    return RayPool(values.ray_address, out, values.cores_per_job, values.gpus_per_job or 0)
