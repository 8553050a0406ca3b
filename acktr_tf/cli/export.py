"""`acktr export`."""

from absl import flags

import acktr_tf
from acktr_tf.cli.command import get_single_path
from acktr_tf.errors import UsageError

USAGE = """
Usage: acktr export RUN --out=PATH [--format=saved_model|tflite|onnx]

Writes the run's policy, with normalisation and action bounds inside.
"""


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out",
        None,
        "A SavedModel's directory, or a .tflite or .onnx file. An earlier export is replaced.",
        values,
    )
    flags.DEFINE_string(
        "format",
        None,
        "saved_model, tflite or onnx. By default, the suffix of --out or else saved_model.",
        values,
    )
    flags.DEFINE_string("checkpoint", "latest", "The run's latest or best policy.", values)
    flags.DEFINE_bool(
        "include_env_kwargs",
        False,
        "Store the values of env_kwargs and of the wrappers' arguments, which may be secret.",
        values,
    )


def execute_command(values: flags.FlagValues, arguments: list[str]) -> None:
    path = get_single_path("export", arguments)
    if not values.out:
        raise UsageError("export needs --out, the directory or file to write.")
    print(acktr_tf.export(path, **values.flag_values_dict()))
