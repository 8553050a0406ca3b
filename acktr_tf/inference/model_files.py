"""Exports that are a single file, which holds `serving_default` and the metadata."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from acktr_tf.backend import tf
from acktr_tf.envs.spaces import Spaces
from acktr_tf.errors import UsageError
from acktr_tf.inference import onnx_file, tflite_file
from acktr_tf.inference.endpoints import Endpoint, Outputs, get_signatures
from acktr_tf.policies.recurrence import get_state_size
from acktr_tf.runs import run_directory

FILE_FORMATS = {"tflite": tflite_file, "onnx": onnx_file}
"""Each format's module, by its name, which is also its suffix."""


def read_model_file(path: Path) -> tuple[ModuleType, bytes, dict[str, Any]]:
    """Returns an export's format, content and metadata. Raises UsageError for any other file."""
    with path.open("rb") as file:
        header = file.read(8)
    module = next((x for x in FILE_FORMATS.values() if x.matches_header(header)), None)
    if module is None:
        raise UsageError(f"{path} is not a run or an export: it is no TFLite or ONNX file.")
    content = path.read_bytes()
    with _convert_parse_errors(path):
        text = module.read_metadata(content)
    return module, content, run_directory.read_policy_metadata(path, "trained_steps", content=text)


def load_model_file(path: Path) -> tuple[dict[str, Any], Endpoint]:
    """Returns the metadata, and an endpoint that calls the format's own runtime."""
    module, content, metadata = read_model_file(path)
    spaces, state_size = Spaces.from_json(metadata["spaces"]), get_state_size(metadata)
    signature = get_signatures(spaces, state_size)["serving_default"]
    dtypes = {"action": spaces.action.dtype} | ({"state": "float32"} if state_size else {})
    with _convert_parse_errors(path):
        run_model = module.create_runner(content, list(dtypes))
    lock = threading.Lock()  # LiteRT's interpreter is not thread-safe.

    def compute_arrays(*inputs: np.ndarray) -> list[np.ndarray]:
        with lock:
            return run_model(**{spec.name: x for spec, x in zip(signature, inputs, strict=True)})

    def compute_outputs(*inputs: tf.Tensor) -> Outputs:
        outputs = tf.numpy_function(compute_arrays, inputs, list(dtypes.values()))
        return dict(zip(dtypes, tf.nest.flatten(outputs), strict=True))

    return metadata, Endpoint(compute_outputs, signature)


@contextlib.contextmanager
def _convert_parse_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # A corrupt flatbuffer raises errors of many types.
        raise UsageError(f"{path} is corrupt or not an export of acktr_tf: {error!r}") from None
