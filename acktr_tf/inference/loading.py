"""Loads the policy of a run or of an export."""

import functools
import os
import sys
from pathlib import Path
from typing import Any

from acktr_tf.backend import tf
from acktr_tf.config import NETWORKS, one_of, validate_value
from acktr_tf.envs.spaces import Spaces
from acktr_tf.errors import UsageError
from acktr_tf.graphs import HostVariable
from acktr_tf.inference.endpoints import Endpoint, create_endpoints, get_signatures
from acktr_tf.inference.model_files import load_model_file
from acktr_tf.inference.trained_policy import TrainedPolicy
from acktr_tf.policies.critics import Critic
from acktr_tf.policies.policy import Policy
from acktr_tf.policies.recurrence import get_state_size
from acktr_tf.policies.saved_models import load_saved_model
from acktr_tf.policies.saved_trunk import SavedTrunk
from acktr_tf.runs import checkpoints, run_directory


def load(path: str | os.PathLike[str], checkpoint: str = "latest", seed: int = 0) -> TrainedPolicy:
    """Returns the policy in a run's directory or in an export.

    Args:
        checkpoint: a run's `latest` policy, or its `best` by evaluation or by training returns.
        seed: seeds the sampled actions.
    """
    path = Path(path).expanduser()
    validate_value("checkpoint", checkpoint, str, one_of("latest", "best"))
    if path.is_file() or (path / run_directory.EXPORT_METADATA).exists():
        if checkpoint != "latest":
            raise UsageError(
                f"{path} is an export, which holds one policy. Leave out checkpoint={checkpoint}, "
                "or give the run's directory."
            )
        return _load_export(path, seed)
    metadata = run_directory.read_policy_metadata(path / run_directory.CONFIG, "network", "steps")
    stored = (
        checkpoints.load_best_checkpoint(path)
        if checkpoint == "best"
        else checkpoints.load_latest_checkpoint(path)
    )
    if stored is None:
        raise UsageError(f"{path} has no checkpoint yet. Train it first.")
    if checkpoint == "latest" and not stored.state.is_finished(metadata):
        steps = f"{stored.state.steps:,} of {metadata['steps']:,}"
        print(f"{path} is unfinished: its latest checkpoint is at step {steps}.", file=sys.stderr)
    metadata |= {"trained_steps": stored.state.steps}

    def load_trunk(group: str) -> SavedTrunk | None:
        if metadata["network"] in NETWORKS:
            return None
        names = [name for name in stored.arrays if name.startswith(group)]
        return SavedTrunk(path / run_directory.NETWORK, names)

    policy = Policy(
        Spaces.from_json(metadata["spaces"]),
        load_trunk("policy/trunk/") or metadata["network"],
        cell=metadata["recurrent"],
        cell_size=metadata.get("recurrent_size", 0),
    )
    stored.restore(policy.get_named_variables())

    @functools.cache
    def load_critic() -> tuple[Critic, Any]:
        is_shared, moments = metadata["shared_trunk"], HostVariable([0, 0, 1])
        critic = Critic(policy, is_shared, None if is_shared else load_trunk("critic/"))
        stored.restore(critic.get_named_variables() | {"statistics/return_moments": moments})
        return critic, tf.constant(moments.numpy()[1:])

    has_critic = any(name.startswith("critic/") for name in stored.arrays)
    endpoints = create_endpoints(policy, load_critic if has_critic else None)
    return TrainedPolicy(lambda: metadata, endpoints, seed)


def resolve_policy(
    source: str | os.PathLike[str] | TrainedPolicy, checkpoint: str
) -> TrainedPolicy:
    """Returns `source` if it is a policy, and otherwise loads it."""
    if not isinstance(source, TrainedPolicy | str | os.PathLike):
        raise UsageError(f"Expected a path or a policy, such as trainer.policy, not {source!r}.")
    if not isinstance(source, TrainedPolicy):
        return load(source, checkpoint)
    if checkpoint != "latest":
        raise UsageError(f"checkpoint={checkpoint} needs a run's directory, not a policy.")
    return source


def _load_export(path: Path, seed: int) -> TrainedPolicy:
    if path.is_file():
        metadata, endpoint = load_model_file(path)
        return TrainedPolicy(lambda: metadata, {"serving_default": endpoint}, seed)
    metadata_path = path / run_directory.EXPORT_METADATA
    metadata = run_directory.read_policy_metadata(metadata_path, "trained_steps")
    model = load_saved_model(path)
    signatures = get_signatures(Spaces.from_json(metadata["spaces"]), get_state_size(metadata))
    endpoints = {
        # The closure keeps the model, which owns the variables, alive.
        name: Endpoint(lambda *x, name=name: getattr(model, name)(*x), signature)
        for name, signature in signatures.items()
        if hasattr(model, name)
    }
    return TrainedPolicy(lambda: metadata, endpoints, seed)
