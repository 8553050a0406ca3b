"""`acktr compare`."""

import math
import sys

from absl import flags

from acktr_tf.errors import UsageError

USAGE = """
Usage: acktr compare PATH... [--json] [--plot=FILE.png] [--report=FILE.html]

Compares runs with each other and with published scores. A PATH is a run, a directory of runs, or a
monitor, progress or evaluations file of baselines, stable-baselines or Stable-Baselines3.
"""


def define_flags(flag_values: flags.FlagValues) -> None:
    def define_flag(kind: str, name: str, default: object, text: str) -> None:
        getattr(flags, f"DEFINE_{kind}")(name, default, text, flag_values=flag_values)

    define_flag("bool", "json", False, "Print a JSON list with one object per run, and no tables.")
    define_flag(
        "string", "plot", None, "Draw the curves by steps and by time in a .png, .svg or .pdf."
    )
    define_flag(
        "string", "report", None, "Write all tables and curves to one self-contained .html."
    )
    define_flag("string", "task", None, "The environment id of the logs that name none.")
    define_flag(
        "string",
        "threshold",
        None,
        "The return to reach: 3000, or Hopper=3000,Walker2d=2500. By default it is human level on "
        "Atari and Gymnasium's reward_threshold elsewhere.",
    )
    define_flag(
        "bool",
        "frames",
        False,
        "In other programs' Atari monitor files, `l` counts frames, four per step, as it does in "
        "those of Stable-Baselines3.",
    )
    define_flag(
        "multi_string", "frames_in", [], "As --frames, under this path only. May be repeated."
    )
    define_flag(
        "bool",
        "include_env_kwargs",
        False,
        "Show env_kwargs and the arguments of wrappers in labels. By default the values are "
        "replaced by indices, since they may be credentials.",
    )


def execute_command(flag_values: flags.FlagValues, positional_args: list[str]) -> None:
    from acktr_tf.results.analysis.task_comparison import collect_all_notes
    from acktr_tf.results.comparison import read_comparison
    from acktr_tf.results.reports import documents, records, table

    comparison = read_comparison(
        positional_args,
        task=flag_values.task,
        threshold=_parse_threshold(flag_values.threshold),
        frames=flag_values.frames or flag_values.frames_in,
        include_env_kwargs=flag_values.include_env_kwargs,
    )
    comparison.write_files(flag_values.plot, flag_values.report)
    if flag_values.json:
        print(records.to_json(comparison.build_records()), flush=True)
    else:
        print(documents.render_text(comparison.task_comparisons), flush=True)
    for note in collect_all_notes(comparison.task_comparisons):
        print(f"note: {table.replace_control_characters(note)}", file=sys.stderr)
    for path in filter(None, (flag_values.plot, flag_values.report)):
        print(f"Wrote {path}", file=sys.stderr)


def _parse_threshold(text: str | None) -> float | dict[str, float] | None:
    if text is None:
        return None
    try:
        if "=" not in text:
            return _parse_finite_number(text)
        pairs = (entry.split("=") for entry in text.split(","))
        return {name.strip(): _parse_finite_number(score) for name, score in pairs}
    except ValueError:
        raise UsageError(
            f"--threshold={text} is neither a number nor a list like Hopper=3000,Walker2d=2500."
        ) from None


def _parse_finite_number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
