"""Usage: python -m experiments.collect RUNS --suite=NAME --command=TEXT --commit=HASH

Adds the finished runs of a suite's directory RUNS to experiments/results/NAME.jsonl.
Run it on the machine that trained them, whose processor it records.
"""

import platform
import re
import sys
import zlib
from pathlib import Path

from absl import flags

import acktr_tf
from acktr_tf.cli.command import get_single_path, run_command
from acktr_tf.errors import UsageError
from acktr_tf.results.readers.discovery import find_runs
from acktr_tf.results.readers.run import read_run
from acktr_tf.results.reports.redaction import redact_runs
from experiments import archive

_REQUIRED = {
    "suite": "The name of the file of results.",
    "command": "The command that made the runs.",
    "commit": "The commit that it ran at.",
}
_SECRET_FLAGS = (
    re.compile(r"(env_kwargs\W*?[= ])(?:.*\}['\"]?|.*)", re.DOTALL),
    re.compile(r"(wrappers\W*?[= ]).*\}\S*", re.DOTALL),
)
_INIT_FROM_FLAG = re.compile(r"""(init_from[= ])(?:'[^']*'|"[^"]*"|\S+)""")


def define_flags(values: flags.FlagValues) -> None:
    for name, text in _REQUIRED.items():
        flags.DEFINE_string(name, None, text, values)
    test_help = "Also test each final policy, with its most likely actions, for this many episodes."
    flags.DEFINE_integer("test_episodes", 0, test_help, 0, flag_values=values)
    include_help = "Store the values of env_kwargs, which may be credentials."
    flags.DEFINE_bool("include_env_kwargs", False, include_help, values)
    flags.DEFINE_string("results", str(archive.DIRECTORY), "The results directory.", values)


def get_processor_name() -> str:
    """Returns the model name and family of this machine's CPU."""
    description = Path("/proc/cpuinfo")
    text = description.read_text() if description.exists() else ""
    # Virtual machines give several generations one name.
    found = re.search(r"cpu family\s*: (\d+).*?model name\s*: ([^\n]*)", text, re.DOTALL)
    return f"{found[2]}, family {found[1]}" if found else platform.machine()


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    root = Path(get_single_path("collect", arguments)).expanduser().absolute()
    if missing := [f"--{name}" for name in _REQUIRED if not values[name].value]:
        raise UsageError(f"collect needs {' and '.join(missing)}.")
    runs, command = list(map(read_run, find_runs([root]))), values.command
    # Indices are valid within one directory only, so the prefix identifies the directory.
    runs = redact_runs(runs, values.include_env_kwargs, f"#{zlib.crc32(bytes(root)):08x}-")
    for flag in [_INIT_FROM_FLAG, *(() if values.include_env_kwargs else _SECRET_FLAGS)]:
        command = flag.sub(r"\1REDACTED", command)
    provenance = {"command": command, "commit": values.commit, "hardware": get_processor_name()}
    entries = []
    for found in runs:
        if not found.config or not found.is_finished:
            print(f"Skipping {found.path}, which is not a finished acktr_tf run.", file=sys.stderr)
            continue
        entries.append(provenance | archive.to_entry(found))
        if values.test_episodes:
            evaluation = acktr_tf.evaluate(found.path, values.test_episodes, greedy=True)
            entries[-1] |= {"test_mean": evaluation.mean, "test_episodes": values.test_episodes}
    if not entries:
        raise UsageError(f"{root} contains no finished run.")
    path = Path(values.results, values.suite + archive.SUFFIX)
    archive.add_entries(path, entries)
    print(f"{path}: {len(entries)} runs added or replaced")


if __name__ == "__main__":
    run_command(__doc__, define_flags, run, sys.argv[1:])
