"""Reads keyword arguments for `acktr_tf.train` from a YAML, TOML or JSON file."""

import collections
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from acktr_tf.config import EVALUATION_SETTINGS, FIELDS, FUNCTION_PREFIX
from acktr_tf.errors import UsageError
from acktr_tf.presets import ENV_TYPES, resolve_config
from acktr_tf.runs import run_directory
from acktr_tf.runs.metadata_schema import validate_json, validate_metadata
from acktr_tf.suggestions import normalize_name

MAX_BYTES = 100_000
# A run's config.json may list the bounds of every element of an image.
MAX_JSON_BYTES = 10_000_000
# These describe a run, and `train` does not take them. Format 1 also has `precision`.
_METADATA_KEYS = (
    *("format_version", "spaces", "versions", "family", "chosen"),
    *("env_fingerprint", "sticky_actions", "precision"),
)
_RUN_SETTINGS = ("algo", "preset", "seed", "steps")
# The types of the arguments that `train` expects its Python callers to get right.
_ARGUMENT_TYPES = {"out": str, "init_from": str, "env_kwargs": dict, "progress": bool}
# For each setting, the one whose preset value depends on it.
_DEPENDENT_SETTINGS = {
    "optimizer": "learning_rate",
    "critic_optimizer": "critic_learning_rate",
    "rollout_steps": "sequence_length",
}


class SettingsFile(NamedTuple):
    """The content of a settings file.

    Attributes:
        values: keyword arguments for `acktr_tf.train`, which validates them.
        optional: the keys of `values` that a run took from its preset, for `resolve_config`.
    """

    values: dict[str, Any]
    optional: frozenset[str] = frozenset()

    def apply_overrides(self, overrides: Mapping[str, Any]) -> SettingsFile:
        """Returns the settings with `overrides`, and without the preset values that those outdate.

        Otherwise `algo="a2c"` would inherit K-FAC, and `optimizer="adam"` K-FAC's learning rate.
        """
        changed = {name for name, value in overrides.items() if self.values.get(name) != value}
        outdated = {_DEPENDENT_SETTINGS.get(name, name) for name in changed} & self.optional
        if changed & EVALUATION_SETTINGS and self.values.get("eval_interval") == 0:
            outdated.add("eval_interval")
        if changed & {"algo", "preset", "pixels"}:
            outdated |= self.optional
        values = {name: value for name, value in self.values.items() if name not in outdated}
        for name in values.keys() - overrides.keys():
            if isinstance(value := values[name], str) and value.startswith(FUNCTION_PREFIX):
                raise UsageError(
                    f"The settings file has {name}: {value!r}, a Python function that was stored "
                    f"by name only. Pass {name} as well, as the function or as module:function."
                )
        return SettingsFile(values | dict(overrides), self.optional - outdated - overrides.keys())


def read_settings_file(path: str | os.PathLike[str]) -> SettingsFile:
    """Reads the .yaml, .yml, .toml or .json file `path`, or the config.json of a run directory.

    Top-level keys are converted to snake case, and those with a null value are omitted.
    """
    path = Path(path).expanduser()
    path = path / run_directory.CONFIG if path.is_dir() else path
    try:
        values = _parse_file(path)
    except OSError as error:
        raise UsageError(f"Cannot read the settings file {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"{path} is neither UTF-8 nor UTF-16. Save it in UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{path} is invalid: its values are nested too deeply.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise UsageError(f"{path}{line}: {problem}.") from None
    except (ValueError, yaml.YAMLError) as error:
        raise UsageError(f"{path} is invalid: {str(error).splitlines()[0]}.") from None
    validate_json(path, values, {n: kind for n, kind in _ARGUMENT_TYPES.items() if n in values})
    if "format_version" in values:
        return _extract_run_settings(path, values)
    for name, value in values.items():
        if isinstance(value, dict) and not name.endswith(("kwargs", "wrappers", "wrapper")):
            raise UsageError(f"{path} has a section {name!r}. Move its keys to the top level.")
    return SettingsFile(values)


def _parse_file(path: Path) -> dict[str, Any]:
    parsers: dict[str, Callable[[str], Any]] = {
        ".yaml": _parse_yaml,
        ".yml": _parse_yaml,
        ".toml": tomllib.loads,
        ".json": _parse_json,
    }
    if (suffix := path.suffix.lower()) not in parsers:
        raise ValueError(f"the name of a settings file must end in one of {', '.join(parsers)}")
    max_bytes = MAX_JSON_BYTES if suffix == ".json" else MAX_BYTES
    with path.open("rb") as file:
        if len(data := file.read(max_bytes + 1)) > max_bytes:
            raise ValueError(f"it exceeds the limit of {max_bytes:,} bytes")
    text = data.decode(json.detect_encoding(data))
    content = parsers[suffix](text) if text.strip() else None
    if not isinstance(content, dict | None):
        raise ValueError("it must map names to values, as in YAML's `steps: 1e6`")
    pairs = [(normalize_name(str(key)), value) for key, value in (content or {}).items()]
    return {name: value for name, value in _build_unique_dict(pairs).items() if value is not None}


def _parse_json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_build_unique_dict)


class _YamlLoader(yaml.SafeLoader):
    """Also reads 1e6 and 3e-4 as numbers, as YAML 1.2 does. PyYAML implements YAML 1.1."""


_YamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]+$"),
    list("-+.0123456789"),
)


def _parse_yaml(text: str) -> Any:
    loader = _YamlLoader(text)
    if (root := loader.get_single_node()) is None:
        return None
    # An alias is visited at each use, so this measures the document with its aliases expanded.
    nodes, size = [root], 0
    while nodes:
        node = nodes.pop()
        if (size := size + len(node.value)) > MAX_BYTES:
            raise ValueError(f"its aliases expand beyond the limit of {MAX_BYTES:,} bytes")
        if isinstance(node, yaml.MappingNode):
            _build_unique_dict((k.value, v) for k, v in node.value if isinstance(k.value, str))
            nodes += [child for pair in node.value for child in pair]
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value
    return loader.construct_document(root)


def _build_unique_dict(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    pairs = list(pairs)
    for key, count in collections.Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {key!r} occurs {count} times")
    return dict(pairs)


def _extract_run_settings(path: Path, metadata: dict[str, Any]) -> SettingsFile:
    """Returns the settings in `metadata`, the content of a run's config.json."""
    version = metadata["format_version"]
    if version not in range(1, run_directory.FORMAT_VERSION + 1):
        raise UsageError(
            f"{path} has format_version {version!r}, and this release reads 1 to "
            f"{run_directory.FORMAT_VERSION}. Upgrade acktr_tf."
        )
    metadata = validate_metadata(path, metadata, _RUN_SETTINGS if version == 1 else ())
    values = {name: value for name, value in metadata.items() if name not in _METADATA_KEYS}
    if version == 1 and metadata.get("family") in ENV_TYPES:
        # Format 1 lacks some settings, and stores others that its algorithm did not use.
        values = run_directory.ADDED_SETTINGS | values
        settings = {name: value for name, value in values.items() if name in FIELDS}
        used = resolve_config(metadata["family"], settings, optional=settings).settings
        values = {name: x for name, x in values.items() if name in used or name not in settings}
    chosen = {*metadata.get("chosen", ()), *_RUN_SETTINGS}
    if "schedule_steps" not in chosen and values.get("schedule_steps") == values.get("steps"):
        values.pop("schedule_steps", None)
    if values.get("frame_stack") == run_directory.get_default_frame_stack(metadata):
        del values["frame_stack"]
    optional = (values.keys() & FIELDS.keys()) - chosen - {"schedule_steps"}
    return SettingsFile(values, frozenset(optional))
