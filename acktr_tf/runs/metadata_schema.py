"""The types of the values in a run's config.json and an export's acktr.json."""

import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from acktr_tf.config import FIELDS, validate_value
from acktr_tf.errors import UsageError

# A dictionary gives the schemas of required keys, and a list the schema of every element.
_ARRAY_SCHEMA = {
    "name": str,
    "path": [object],
    "kind": str,
    "shape": [int],
    "dtype": str,
    "low": [int | float | str],
    "high": [int | float | str],
    "image_axis": int,
}
SPACES_SCHEMA = {"observations": [_ARRAY_SCHEMA], "action": _ARRAY_SCHEMA}
_METADATA_SCHEMA = {
    "env": str,
    "env_kwargs": dict,
    "withheld_env_kwargs": [str],
    "withheld_wrapper_kwargs": dict,
    "wrappers": [str | dict],
    "frame_stack": int,
    "info_keys": [str],
    "eval_env": str,
    "init_from": str | None,
    "pixels": bool,
    "family": str,
    "chosen": [str],
    "spaces": dict,
    "versions": dict,
    "trained_steps": int,
    "env_fingerprint": str | None,
    "sticky_actions": int | float | None,
}


def validate_metadata(
    path: Path, metadata: dict[str, Any], required: Iterable[str]
) -> dict[str, Any]:
    """Returns `metadata` with settings cast to their types. It must have the `required` keys."""
    validate_json(path, metadata, dict.fromkeys(required, object))
    validate_json(
        path, metadata, {k: schema for k, schema in _METADATA_SCHEMA.items() if k in metadata}
    )
    validate_json(path, metadata.get("versions", {}).get("python", ""), str, "versions.python")
    try:
        return metadata | {
            name: validate_value(name, metadata[name], field.type)
            for name, field in FIELDS.items()
            if name in metadata
        }
    except UsageError as error:
        raise UsageError(f"{path} is invalid: {error}") from None


def validate_json(path: Path, value: Any, schema: Any, key_path: str = "") -> None:
    """Raises UsageError unless `value`, at `key_path` in the file `path`, matches `schema`."""
    expected_type = type(schema) if isinstance(schema, dict | list) else schema
    if not isinstance(value, expected_type):
        raise UsageError(
            f"{path} is invalid: {key_path} must have type "
            f"{getattr(expected_type, '__name__', expected_type)}, not {reprlib.repr(value)}."
        )
    if isinstance(schema, dict):
        for key, child_schema in schema.items():
            child_path = f"{key_path}.{key}".lstrip(".")
            if key not in value:
                raise UsageError(f"{path} is invalid: it lacks the key {child_path}.")
            validate_json(path, value[key], child_schema, child_path)
    elif isinstance(schema, list):
        for index, element in enumerate(value):
            validate_json(path, element, schema[0], f"{key_path}[{index}]")
