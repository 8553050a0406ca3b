"""A run's config.json, and the rules for starting or resuming in a directory."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import numpy as np

from acktr_tf.config import EVALUATION_SETTINGS, Config
from acktr_tf.errors import UsageError
from acktr_tf.runs.files import atomic_write, list_entry_names, remove_partial_files
from acktr_tf.runs.metadata_schema import SPACES_SCHEMA, validate_json, validate_metadata

# Importing these would load Gymnasium, which would slow down `compare`.
if TYPE_CHECKING:
    from acktr_tf.envs.env_config import EnvConfig
    from acktr_tf.envs.spaces import Spaces

FORMAT_VERSION = 2
CONFIG = "config.json"
MONITOR = "monitor.csv"
PROGRESS = "progress.csv"
EVALUATIONS = "evaluations.csv"
NETWORK = "network"
EXPORT_METADATA = Path("assets", "acktr.json")
# Settings that a run of format 1 may lack, with the values that it then had.
ADDED_SETTINGS = {
    "rmsprop_epsilon": 1e-5,
    "bound_weight": 0.0,
    "max_relative_damping": 0.0,
    "kl_estimator": "auto",
    "initial_gamma": 1.0,
}
# Keys that a stored run of any format may lack, with the values that their absence means.
_OPTIONAL_KEYS: dict[str, Any] = {
    "wrappers": [],
    "info_keys": [],
    "init_from": None,
    "recurrent": "none",
}
_REQUIRED_KEYS = (
    "env_kwargs",
    "pixels",
    "family",
    "algo",
    "preset",
    "network",
    "steps",
    "schedule_steps",
)
_LOCK = ".lock"
_LIBRARIES = ("acktr_tf", "tensorflow", "keras", "gymnasium", "ale-py", "mujoco", "numpy")


def build_metadata(
    env_config: EnvConfig,
    env_type: str,
    config: Config,
    spaces: Spaces,
    user_overrides: Collection[str] = (),
    sticky_actions: float | None = None,
    init_from: str | None = None,
) -> dict[str, Any]:
    """Returns the content of config.json. `user_overrides` is stored under the key `chosen`."""
    versions = {"python": platform.python_version()}
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[library] = importlib.metadata.version(library)
    metadata = {
        "format_version": FORMAT_VERSION,
        **env_config.to_metadata(),
        **({} if sticky_actions is None else {"sticky_actions": sticky_actions}),
        "init_from": init_from,
        "family": env_type,
        **config.settings,
        "chosen": sorted(user_overrides),
        "spaces": spaces.to_json(),
        "versions": versions,
    }
    return json.loads(json.dumps(metadata))


def read_metadata(
    path: Path, required: Collection[str] = (), content: bytes | None = None
) -> dict[str, Any]:
    """Returns a run's config.json, or an export's acktr.json, with `required` keys.

    Args:
        content: the JSON, if `path` is a model file that embeds it.
    """
    try:
        metadata = json.loads(path.read_bytes() if content is None else content)
    except FileNotFoundError, NotADirectoryError:
        raise UsageError(f"{path.parent} is not a run: it has no {path.name}.") from None
    except ValueError as error:
        raise UsageError(f"{path} is corrupt or not from acktr_tf: {error}.") from None
    version = metadata.get("format_version") if isinstance(metadata, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {version}, newer than the {FORMAT_VERSION} that this release "
            "reads. Upgrade acktr_tf."
        )
    if version not in (1, FORMAT_VERSION):
        raise UsageError(f"{path} was not written by acktr_tf. Choose another directory.")
    metadata = ADDED_SETTINGS | metadata if version == 1 else metadata
    metadata.setdefault("frame_stack", get_default_frame_stack(metadata))
    return validate_metadata(path, _OPTIONAL_KEYS | metadata, ["env", "spaces", *required])


def read_policy_metadata(
    path: Path, *required: str, content: bytes | None = None
) -> dict[str, Any]:
    """Returns `read_metadata`'s result, with all that a policy needs, and with valid `spaces`."""
    from acktr_tf.envs.spaces import Spaces

    metadata = read_metadata(
        path, ["env_kwargs", "pixels", "family", "num_envs", *required], content
    )
    validate_json(path, metadata["spaces"], SPACES_SCHEMA, "spaces")
    try:
        spaces = Spaces.from_json(metadata["spaces"])
        for spec in (*spaces.observations, spaces.action):
            np.broadcast_to(np.zeros((), spec.dtype), spec.shape)
        if not (spaces.observations and spaces.action.low and spaces.action.high):
            raise ValueError("observations, action.low and action.high must not be empty.")
    except (TypeError, ValueError) as error:
        raise UsageError(f"{path} is invalid: spaces: {error}") from None
    return metadata


def read_stored_metadata(directory: Path) -> dict[str, Any] | None:
    """Returns the metadata of the run in `directory`, or None if a new run may start there."""
    if (directory / CONFIG).exists():
        return read_metadata(directory / CONFIG, _REQUIRED_KEYS)
    if directory.is_file():
        raise UsageError(f"{directory} is a file. Choose a new or empty directory.")
    other_names = list_entry_names(directory) - {_LOCK}
    if other_names:
        raise UsageError(
            f"{directory} holds something other than a run ({min(other_names)}). "
            "Choose a new or empty directory."
        )
    return None


def get_default_frame_stack(metadata: dict[str, Any]) -> int:
    return 4 if metadata.get("family") == "atari" else 1


def has_action_mask(metadata: dict[str, Any]) -> bool:
    return '"kind": "mask"' in json.dumps(metadata["spaces"])


def check_resumable(directory: Path, metadata: dict[str, Any]) -> None:
    """Raises UsageError if `directory` holds anything but the run that `metadata` describes."""
    stored = read_stored_metadata(directory)
    if stored is None:
        return
    ignored = {
        "format_version",
        "versions",
        "chosen",
        "steps",
        "info_keys",
        "eval_env",
        *EVALUATION_SETTINGS,
    }
    ignored |= {"env_fingerprint", "sticky_actions"} - set(stored)
    # The fingerprint hashes bytecode, which differs between minor versions of Python.
    python_versions = {
        r.get("versions", {}).get("python", "").rpartition(".")[0] for r in (stored, metadata)
    }
    if len(python_versions) > 1:
        ignored.add("env_fingerprint")
    # Where it was left to its default, `schedule_steps` follows `steps`.
    if all(r["schedule_steps"] == r["steps"] for r in (stored, metadata)):
        ignored.add("schedule_steps")
    changed = [
        name for name in metadata if name not in ignored and stored.get(name) != metadata[name]
    ]
    # Another task, method or preset changes many settings, which would hide the cause.
    causes = [name for name in changed if name in ("env", "pixels", "algo", "preset")]
    if "env_fingerprint" in changed and not causes:
        raise UsageError(
            f"{directory} holds a run of another {metadata['env']}: its code, arguments or "
            f"captured values differ (env_fingerprint: stored value {stored['env_fingerprint']}, "
            f"requested value {metadata['env_fingerprint']}). Choose another directory or, if the "
            f"environment is the same, delete env_fingerprint from {CONFIG}."
        )
    # A setting is absent if the stored algorithm or optimizer, which then differs, did not use it.
    if changed and not (changed := [name for name in changed if name in stored]):
        validate_metadata(directory / CONFIG, stored, metadata.keys() - ignored)
    if changed:
        details = "; ".join(
            "the environment's spaces have changed"
            if name == "spaces"
            else f"{name}: stored value {stored[name]!r}, requested value {metadata[name]!r}"
            for name in causes or changed
        )
        raise UsageError(
            f"{directory} holds a run with other settings: {details}. "
            "Repeat its settings to resume it, or choose another directory."
        )


@contextlib.contextmanager
def lock_run_directory(directory: Path, metadata: dict[str, Any]) -> Iterator[None]:
    """Locks `directory` for this run. The system frees the lock however the process ends."""
    check_resumable(directory, metadata)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / _LOCK, blocking=False).acquire()
    except filelock.Timeout:
        raise UsageError(
            f"Another run is using {directory}. Stop it, or use another directory."
        ) from None
    with lock:
        check_resumable(directory, metadata)
        yield


def write_metadata(directory: Path, metadata: dict[str, Any]) -> None:
    remove_partial_files(directory)
    with atomic_write(directory / CONFIG) as file:
        file.write(json.dumps(metadata, indent=2).encode() + b"\n")
