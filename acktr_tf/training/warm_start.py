"""Starts a new run from another run's policy, critic and normalisers."""

import dataclasses
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acktr_tf.config import NETWORKS
from acktr_tf.envs.compatibility import check_same_spaces
from acktr_tf.envs.spaces import Spaces
from acktr_tf.errors import UsageError
from acktr_tf.runs import checkpoints, run_directory

_ARCHITECTURE = ("network", "recurrent", "recurrent_size")


def read_network_settings(
    source: Path, spaces: Spaces, requested: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the settings that the new run takes from `source`, which must fit `spaces`."""
    if (source / run_directory.EXPORT_METADATA).exists():
        raise UsageError(f"init_from must be a run directory, but {source} is an export.")
    stored = run_directory.read_policy_metadata(source / run_directory.CONFIG, "network")
    stored_spaces = _drop_separate_mask(Spaces.from_json(stored["spaces"]))
    check_same_spaces(stored_spaces, f"init_from ({source})", _drop_separate_mask(spaces), "env")
    settings = {name: stored[name] for name in _ARCHITECTURE if name in stored}
    if stored["network"] not in NETWORKS:
        if "network" not in requested:
            raise UsageError(
                f"init_from has the custom network {stored['network']!r}, and building it runs "
                "its code. If you trust it, pass it as network."
            )
        del settings["network"]
    for name, value in settings.items():
        if requested.get(name, value) != value:
            raise UsageError(
                f"init_from has {name} {value!r}, so its weights do not fit {requested[name]!r}. "
                f"Omit {name}."
            )
    return settings


def load_initial_weights(
    source: Path, variables: checkpoints.Variables, shared_trunk: bool
) -> None:
    """Assigns `variables`, those of `Agent.get_model_variables`, from the latest checkpoint."""
    checkpoint = checkpoints.load_latest_checkpoint(source)
    if checkpoint is None:
        raise UsageError(f"init_from ({source}) has no checkpoint yet.")
    if run_directory.read_metadata(source / run_directory.CONFIG)["shared_trunk"] != shared_trunk:
        print(f"{source} has another shared_trunk, so the critic starts afresh.", file=sys.stderr)
        variables = {name: x for name, x in variables.items() if name.startswith("policy/")}
    checkpoint.restore(variables)


def _drop_separate_mask(spaces: Spaces) -> Spaces:
    """A mask that is not part of the observation is no input of the network."""
    observations = [spec for spec in spaces.observations if not spec.is_separate_mask]
    return dataclasses.replace(spaces, observations=observations)
