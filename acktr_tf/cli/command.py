"""Runs one command: parses its own flags, prints its help and reports errors briefly."""

import ast
import atexit
import contextlib
import ctypes
import json
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from absl import flags

from acktr_tf.errors import AcktrError, UsageError, needs_traceback
from acktr_tf.suggestions import suggest_setting

HELP_FLAGS = {"-h", "-help", "--help"}


def run_command(
    usage: str,
    define_flags: Callable[[flags.FlagValues], None],
    run: Callable[[flags.FlagValues, list[str]], None],
    argv: Sequence[str],
) -> None:
    """Calls `run` with the flags and the positional arguments in `argv` (no program name)."""
    # A private registry keeps the flags of absl and TensorFlow out of the help.
    values = flags.FlagValues()
    values.set_gnu_getopt(True)
    define_flags(values)
    if HELP_FLAGS & set(argv):
        print(_format_help(usage, values))
        return
    try:
        run(values, _parse_flags(values, argv))
    except (AcktrError, OSError) as error:
        if needs_traceback(error):
            raise
        exit_with_error(error)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


def exit_with_error(error: Exception) -> NoReturn:
    print(f"error: {error}", file=sys.stderr)
    sys.exit(2 if isinstance(error, UsageError) else 1)


def define_number(name: str, default: float | None, text: str, values: flags.FlagValues) -> None:
    """Defines a flag that also takes 1e6 and 1_000_000. The library checks its type and range."""
    flags.DEFINE(_NumberParser(), name, default, text, values)


@contextlib.contextmanager
def define_topic(topic: str, values: flags.FlagValues) -> Iterator[None]:
    """Has the help list the flags that this context defines under the heading `topic`."""
    earlier_names = set(values)
    yield
    for name in set(values) - earlier_names:
        vars(values[name])["topic"] = topic


def get_present_flags(values: flags.FlagValues) -> dict[str, Any]:
    """Returns the flags on the command line. Defaults would override a settings file."""
    options: dict[str, Any] = {name: values[name].value for name in values if values[name].present}
    if "env_kwargs" in options:
        options["env_kwargs"] = _parse_env_kwargs(options["env_kwargs"])
    return options


def get_single_path(command: str, arguments: list[str]) -> str:
    if len(arguments) != 1:
        raise UsageError(f"{command} takes one directory, and got {len(arguments)}. See --help.")
    return arguments[0]


def print_json(value: Any, indent: int | None = None) -> None:
    """Prints `value` as the last standard output of the process."""
    print(json.dumps(value, indent=indent), flush=True)
    # Libraries also print at exit.
    atexit.register(os.dup2, 2, 1)


@contextlib.contextmanager
def redirect_stdout() -> Iterator[None]:
    """Sends an environment's output, from Python or native code, to standard error."""
    sys.stdout.flush()
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(original, 1)
        os.close(original)


def _parse_env_kwargs(text: str) -> dict[str, Any]:
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(text)
        except ValueError, SyntaxError:
            continue
        if isinstance(value, dict):
            return value
    raise UsageError(f"""env_kwargs must be a dictionary such as '{{"g": 9.8}}', not {text!r}.""")


class _NumberParser(flags.ArgumentParser):
    def parse(self, argument: str) -> float:
        try:
            number = float(argument)
        except ValueError:
            raise ValueError("it must be a number, such as 2500 or 1e6.") from None
        return int(number) if number.is_integer() else number


def _parse_flags(values: flags.FlagValues, argv: Sequence[str]) -> list[str]:
    try:
        return values(["acktr", *argv])[1:]
    except flags.UnrecognizedFlagError as error:
        hint = suggest_setting(error.flagname, list(values), "--")
        raise UsageError(f"There is no flag --{error.flagname}. {hint}") from None
    except flags.Error as error:
        raise UsageError(str(error)) from None


def _format_help(usage: str, values: flags.FlagValues) -> str:
    topics: dict[str, list[str]] = {}
    for flag in (values[name] for name in values):
        default = "" if flag.default in (None, [], "") else f" (default: {flag.default})"
        lines = topics.setdefault(getattr(flag, "topic", "Flags"), [])
        lines.append(f"  --{flag.name}")
        lines.append(textwrap.indent(textwrap.fill(flag.help + default, 90), " " * 6))
    sections = ("\n".join([f"{topic}:", *lines]) for topic, lines in topics.items())
    return "\n\n".join([usage.strip(), *sections])
