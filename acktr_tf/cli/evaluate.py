"""`acktr evaluate`."""

import dataclasses

from absl import flags

import acktr_tf
from acktr_tf.cli.command import (
    define_number,
    get_present_flags,
    get_single_path,
    print_json,
    redirect_stdout,
)

USAGE = """
Usage: acktr evaluate RUN_OR_EXPORT [--flag=value ...]

Runs complete episodes and prints their raw returns.
"""


def define_flags(values: flags.FlagValues) -> None:
    define_number("episodes", 10, "Episodes to run.", values)
    define_number("seed", 0, "Seeds the episodes and the sampled actions.", values)
    flags.DEFINE_bool("greedy", False, "Take the most likely action instead of sampling.", values)
    flags.DEFINE_string("video", None, "A .mp4 or .gif file for a video of one episode.", values)
    flags.DEFINE_bool("json", False, "Print one JSON object.", values)
    flags.DEFINE_string("checkpoint", "latest", "A run's latest or best policy.", values)
    flags.DEFINE_string("env", None, "The run's module:Id, or another environment.", values)
    flags.DEFINE_string("env_kwargs", None, "Arguments that override the stored ones.", values)
    flags.DEFINE_string("wrappers", None, "Wrappers that replace the stored ones.", values)
    flags.DEFINE_string("info_keys", None, "Comma-separated keys of info to average.", values)
    define_number(
        "max_steps", None, "Replaces the time limit. By default, training's or 27,000.", values
    )


def execute_command(values: flags.FlagValues, arguments: list[str]) -> None:
    path = get_single_path("evaluate", arguments)
    options = get_present_flags(values)
    options.pop("json", None)
    with redirect_stdout():
        result = acktr_tf.evaluate(path, **options)
    if values.json:
        print_json(dataclasses.asdict(result))
        return
    actions = "the most likely actions" if result.greedy else "sampled actions"
    print(
        f"{result.env} after {result.trained_steps:,} steps, with {actions}: mean return "
        f"{result.mean:.6g} ± {result.std:.4g} over {len(result.returns)} episodes "
        f"(capped at {result.max_steps:,} steps; {result.truncated} hit a time limit)"
    )
    if result.success_rate is not None:
        print(f"success_rate: {result.success_rate:.6g}")
    for key, mean in result.info.items():
        if key != "is_success":
            print(f"info/{key}: {mean:.6g}")
    if values.video:
        print(f"{values.video}: return {result.video_return:.6g} in {result.video_length:,} steps")
