"""Writes, reads and runs TFLite files."""

import re
import tempfile
from collections.abc import Callable

from acktr_tf.backend import discard_native_stderr, tf  # isort: skip

import keras
import numpy as np

from acktr_tf import compat
from acktr_tf.errors import UsageError
from acktr_tf.extras import import_extra
from acktr_tf.inference.endpoints import Endpoint
from acktr_tf.policies.saved_models import convert_io_errors

METADATA_KEY = b"acktr"


def matches_header(header: bytes) -> bool:
    return header[4:8] == b"TFL3"


def convert_endpoint(endpoint: Endpoint, metadata: str) -> bytes:
    """Returns a model of built-in operators whose only signature is `serving_default`."""
    schema, serialize_model, converter_error = compat.get_tflite_internals()
    archive = keras.export.ExportArchive()
    archive.add_endpoint("serving_default", *endpoint)
    with tempfile.TemporaryDirectory() as directory, convert_io_errors():
        archive.write_out(directory, verbose=False)
        try:
            with discard_native_stderr():
                content = tf.lite.TFLiteConverter.from_saved_model(directory).convert()
        except converter_error as error:
            # The message is pages of MLIR. The first form also shows the operands' types.
            causes = re.findall(r"^\t(tf\.\w+\(.*?\))", str(error), re.MULTILINE)
            causes = causes or sorted(set(re.findall(r"'(tf\.\w+)' op", str(error))))
            raise UsageError(
                f"TFLite cannot express {', '.join(causes) or str(error)[:500]}. Use format onnx "
                "or saved_model. If the source is an export, try its run instead."
            ) from None
    model = schema.ModelT.InitFromPackedBuf(content)
    model.metadata.append(schema.MetadataT(METADATA_KEY, len(model.buffers)))
    model.buffers.append(schema.BufferT(np.frombuffer(metadata.encode(), np.uint8)))
    return serialize_model(model)


def read_metadata(content: bytes) -> bytes:
    model = compat.get_tflite_internals()[0].ModelT.InitFromPackedBuf(content)
    # Flex operators, which can access files, are custom operators too.
    if any(code.customCode for code in model.operatorCodes):
        raise ValueError("It has custom operators.")
    indices = {entry.name: entry.buffer for entry in model.metadata}
    return model.buffers[indices[METADATA_KEY]].data.tobytes()


def create_runner(content: bytes, output_names: list[str]) -> Callable[..., list[np.ndarray]]:
    """Returns a function from named inputs to the outputs, which runs in LiteRT."""
    runtime = import_extra("ai_edge_litert.interpreter", "litert")
    runner = runtime.Interpreter(model_content=content).get_signature_runner()
    return lambda **inputs: list(map(runner(**inputs).get, output_names))
