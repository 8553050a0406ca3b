"""`acktr train`."""

import dataclasses
import inspect
import sys
from typing import Any

from absl import flags

import acktr_tf
from acktr_tf import config
from acktr_tf.cli.command import (
    define_number,
    define_topic,
    get_present_flags,
    print_json,
    redirect_stdout,
)
from acktr_tf.errors import UsageError
from acktr_tf.settings_file import read_settings_file
from acktr_tf.training.request import RUN_DEFAULTS

USAGE = """
Usage: acktr train --env=ID --steps=N --out=RUN [--config=FILE] [--flag=value ...]

Trains an agent. The same command resumes its run, and a larger --steps extends it.
A setting that is left out comes from --config, or else from the preset: --dry_run shows them all.
"""
# The heading of each config class whose name does not make a good one.
_TOPICS = {
    "AdvantageConfig": "Returns and advantages",
    "RecurrentConfig": "Network",
    "GradientConfig": "Optimizer",
    "AdamConfig": "Optimizer",
    "RmspropConfig": "Optimizer",
    "TrustRegionConfig": "Trust region",
    "TrpoConfig": "Trust region",
    "KlControlConfig": "Trust region",
    "KfacLearnerConfig": "K-FAC",
    "Config": "Resources",
}


def define_flags(values: flags.FlagValues) -> None:
    def define_string(name: str, text: str) -> None:
        flags.DEFINE_string(name, None, text, values)

    with define_topic("Run", values):
        define_string("out", "The run's directory.")
        define_string("config", "A YAML, TOML or JSON file of these settings, or a run directory.")
        flags.DEFINE_bool("dry_run", False, "Only print the resolved settings, as JSON.", values)
        define_string("init_from", "A run whose policy, critic and normalisers start this one.")
        flags.DEFINE_bool("progress", True, "Show messages and the progress bar.", values)
    with define_topic("Environment", values):
        define_string(
            "env",
            "A Gymnasium id, an unversioned name such as Hopper, module:Id or module:function.",
        )
        define_string("env_kwargs", 'Arguments for the environment: {"g": 9.8}.')
        flags.DEFINE_bool("pixels", False, "Observe a MuJoCo task through 42×42 frames.", values)
        define_string(
            "wrappers",
            "Comma-separated wrappers, innermost first: module:Name, or a name in "
            'gymnasium.wrappers. With arguments, JSON: [{"TimeLimit": {"max_episode_steps": 50}}].',
        )
        frame_stack_help = "Observations to stack. By default 1, or 4 for Atari games."
        define_number("frame_stack", None, frame_stack_help, values)
        define_string("info_keys", "Comma-separated keys of an episode's last info, to log.")
    with define_topic("Evaluation", values):
        define_string("eval_env", "Another environment for the evaluations, with the same spaces.")
    with define_topic("Resources", values):
        define_number("cores", None, "Cores to use. By default, all.", values)
        define_string("device", "cpu, gpu or auto, the default: a GPU, unless for a small MLP.")
        learners_help = "Learner processes, which divide --num_envs and --cores. By default, 1."
        define_number("num_learners", None, learners_help, values)
        checkpoint_help = "Seconds between checkpoints. By default, 30."
        define_number("checkpoint_seconds", None, checkpoint_help, values)
    _define_setting_flags(values)


def _define_setting_flags(values: flags.FlagValues) -> None:
    """Defines a flag for each of `FIELDS`, under the topic of the class that declares it."""
    topics = {
        name: _TOPICS.get(class_name, class_name.removesuffix("Config"))
        for class_name, cls in inspect.getmembers(config, dataclasses.is_dataclass)
        for name in inspect.get_annotations(cls)
    }
    definers: dict[Any, Any] = {bool: flags.DEFINE_bool, str: flags.DEFINE_string}
    for name, field in config.FIELDS.items():
        topic, text = topics[field.name], field.metadata["help"]
        if name != field.name:
            topic, text = "Separate critic", f"As --{field.name}."
        if description := field.metadata["constraint"].description:
            text += f" [{description}]"
        with define_topic(topic, values):
            definers.get(field.type, define_number)(name, RUN_DEFAULTS.get(name), text, values)


def execute_command(values: flags.FlagValues, arguments: list[str]) -> None:
    if arguments:
        raise UsageError(f"train takes only flags, not {arguments[0]!r}. Write --flag=value.")
    options = get_present_flags(values)
    settings = (read_settings_file(values.config).values if values.config else {}) | options
    required = ["env"] if values.dry_run else ["env", "steps", "out"]
    if missing := [f"--{name}" for name in required if settings.get(name, "") == ""]:
        raise UsageError(f"train needs {' and '.join(missing)}. --help lists the flags.")
    if values.dry_run:
        with redirect_stdout():
            resolved = acktr_tf.train(**options)
        print_json(resolved, indent=2)
        return
    try:
        state = acktr_tf.train(**options)
    except KeyboardInterrupt, SystemExit:
        print("Stopped. The same command resumes from the last checkpoint.", file=sys.stderr)
        raise
    summary = "no episode has ended"
    if state.score is not None:
        summary = f"mean return {state.score:.6g} over the last {len(state.recent_episodes)}"
    if state.evaluated_return is not None:
        summary += f", {state.evaluated_return:.6g} in the last evaluation"
    print(f"{settings['out']}: {state.steps:,} steps, {state.episodes:,} episodes, {summary}")
