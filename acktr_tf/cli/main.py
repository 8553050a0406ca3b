"""The `acktr` command."""

import importlib
import sys
from collections.abc import Sequence

import acktr_tf
from acktr_tf.cli.command import HELP_FLAGS, exit_with_error, run_command
from acktr_tf.errors import UsageError

COMMANDS = {
    "train": "train an agent, or resume its run",
    "evaluate": "run episodes with a run's policy or an export",
    "export": "write a run's policy as a SavedModel, TFLite or ONNX model",
    "compare": "compare runs with each other and with published scores",
    "suite": "run one of the paper's experiments",
}
USAGE = "\n".join(
    [
        "Usage: acktr COMMAND [--flag=value ...]\n",
        *(f"  {name:<10}{summary}" for name, summary in COMMANDS.items()),
        "\n`acktr COMMAND --help` lists a command's flags. `acktr --version` prints the version.",
    ]
)


def main(argv: Sequence[str] | None = None) -> None:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in (*HELP_FLAGS, "help"):
        print(USAGE)
    elif name == "--version":
        print(f"acktr {acktr_tf.__version__}")
    elif name == "suite":
        from acktr_tf.cli.suite import run_suite

        suite_name, *arguments = arguments or ["--help"]
        run_suite(suite_name, arguments)
    elif name in COMMANDS:
        command = importlib.import_module(f"acktr_tf.cli.{name}")
        run_command(command.USAGE, command.define_flags, command.execute_command, arguments)
    else:
        exit_with_error(UsageError(f"{name!r} is not a command. Use {', '.join(COMMANDS)}."))
