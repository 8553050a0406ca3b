"""Writes a policy as a SavedModel, a TFLite file or an ONNX file."""

import json
import os
from pathlib import Path

from acktr_tf.backend import tf  # isort: skip

import keras

from acktr_tf.config import one_of, validate_value
from acktr_tf.errors import UsageError
from acktr_tf.inference.endpoints import UNPADDED, Endpoint, Outputs
from acktr_tf.inference.export_metadata import build_export_metadata
from acktr_tf.inference.loading import resolve_policy
from acktr_tf.inference.model_files import FILE_FORMATS, read_model_file
from acktr_tf.inference.trained_policy import TrainedPolicy
from acktr_tf.policies.encoders import ALLOW_XLA
from acktr_tf.policies.saved_models import convert_io_errors
from acktr_tf.runs import run_directory
from acktr_tf.runs.files import atomic_write, list_entry_names, stage_saved_model

_SAVED_MODEL_ENTRIES = {"assets", "variables", "saved_model.pb", "fingerprint.pb"}


def export(
    run: str | os.PathLike[str] | TrainedPolicy,
    out: str | os.PathLike[str],
    checkpoint: str = "latest",
    *,
    format: str | None = None,
    include_env_kwargs: bool = False,
) -> Path:
    """Exports a policy, and returns the path that it wrote. Only an earlier export is replaced.

    Args:
        run: a run's directory, a SavedModel export, or a policy such as `trainer.policy`.
        out: a SavedModel's directory. For the other formats, the file, or a directory that exists
            or ends with a slash, in which to write policy.tflite or policy.onnx.
        checkpoint: a run's `latest` or `best` policy.
        format: `saved_model`, `tflite` or `onnx`. By default, `out`'s suffix or else `saved_model`.
        include_env_kwargs: store the values of `env_kwargs` and of the wrappers' arguments, which
            may be secret, not only their names.
    """
    validate_value("include_env_kwargs", include_env_kwargs, bool)
    path, format = _resolve_output(out, format)
    _check_replaceable(path, format)
    policy = resolve_policy(run, checkpoint)
    endpoints = dict(policy.endpoints)
    if "sample_with_seed" not in endpoints:
        raise UsageError("A TFLite or ONNX file cannot be exported again. Export its run.")
    metadata = json.dumps(build_export_metadata(policy.metadata, include_env_kwargs), indent=2)
    mode_endpoint = endpoints.pop(UNPADDED, endpoints["serving_default"])
    with ALLOW_XLA.set(False):
        if format == "saved_model":
            _write_saved_model(path, endpoints, metadata)
            return path
        content = FILE_FORMATS[format].convert_endpoint(mode_endpoint, metadata)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as file:
        file.write(content)
    return path


def _resolve_output(out: str | os.PathLike[str], format: str | None) -> tuple[Path, str]:
    path = Path(out).expanduser()
    is_directory = path.is_dir() or os.fspath(out).endswith(("/", os.sep))
    suffix = path.suffix[1:].lower()
    implied = suffix if suffix in FILE_FORMATS and not is_directory else None
    if format is None:
        format = implied or "saved_model"
    format = validate_value("format", format, str, one_of("saved_model", *FILE_FORMATS))
    if implied not in (None, format):
        raise UsageError(f"format is {format}, but out ends with {path.suffix}. Change either.")
    if is_directory and format in FILE_FORMATS:
        path /= f"policy.{format}"
    return path.resolve(), format


def _check_replaceable(path: Path, format: str) -> None:
    if format in FILE_FORMATS and path.is_file():
        try:
            read_model_file(path)
        except UsageError as error:
            raise UsageError(f"out cannot be replaced. {error}") from None
    elif format == "saved_model" and path.is_dir():
        if entry_names := list_entry_names(path):
            metadata_path = path / run_directory.EXPORT_METADATA
            if not (entry_names <= _SAVED_MODEL_ENTRIES and metadata_path.exists()):
                raise UsageError(
                    f"{path} holds something other than an export. Choose a new directory."
                )
            run_directory.read_metadata(metadata_path)
    elif path.exists():
        raise UsageError(f"{path} is something other than an export of format {format}.")


def _write_saved_model(path: Path, endpoints: dict[str, Endpoint], metadata: str) -> None:
    sample_with_seed, (_, *specs) = endpoints["sample_with_seed"]

    def sample_actions(*inputs: tf.Tensor) -> Outputs:
        # tf.random.uniform would store the process's global seed, which `train` sets, in the graph.
        seed = tf.raw_ops.RandomUniformInt(shape=[2], minval=0, maxval=tf.int32.max)
        return sample_with_seed(seed, *inputs)

    archive = keras.export.ExportArchive()
    for name, endpoint in (endpoints | {"sample": Endpoint(sample_actions, specs)}).items():
        archive.add_endpoint(name, *endpoint)
    with stage_saved_model(path) as staging_directory, convert_io_errors():
        archive.write_out(str(staging_directory), verbose=False)
        (staging_directory / run_directory.EXPORT_METADATA).write_text(metadata, encoding="utf-8")
