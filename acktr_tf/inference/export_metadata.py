"""The metadata that an export carries: a run's, without secrets, and its frame preprocessing."""

from typing import Any

import ale_py
import gymnasium as gym

from acktr_tf.config import FIELDS
from acktr_tf.envs.env_config import register_atari_ids
from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.vector.atari import FRAME_SKIP
from acktr_tf.errors import UsageError

# An allowlist: other keys may hold, or be derived from, private values.
_EXPORTED_KEYS = {
    *("format_version", "env", "pixels", "family", "chosen", "spaces", "versions"),
    *("trained_steps", "sticky_actions", "frame_stack", "info_keys", *FIELDS),
}
# `frames` and `start` summarise the other keys, for readers of earlier exports.
_PIXEL_PREPROCESSING = {
    "color": "rgb",
    "frame_size": [42, 42],
    "stack_size": 2,
    "stack_axis": 2,
    "stack_padding": "reset",
    "frames": "42×42 RGB from acktr_tf's PixelObservation; the last 2 joined on axis 2",
}
# What ale-py's vector environment and `AleVectorEnv` do.
_ATARI_PREPROCESSING = {
    "frame_skip": FRAME_SKIP,
    "color": "grayscale",
    "max_pool_frames": 2,
    "frame_size": [84, 84],
    "interpolation": "area",
    "stack_axis": 0,
    "stack_padding": "zero",
    "reset_frames": [0, 29],
    "frames": "grey, 84×84, the maximum of the last two frames, stacked on axis 0",
    "start": "FIRE, where the game has it, then no-ops; FIRE again after each lost life",
}


def build_export_metadata(metadata: dict[str, Any], include_env_kwargs: bool) -> dict[str, Any]:
    """Returns what an export stores of `metadata`, which is a run's or another export's."""
    withheld = metadata.get("withheld_env_kwargs", [])
    withheld_by_wrapper = metadata.get("withheld_wrapper_kwargs", {})
    if include_env_kwargs and (withheld or withheld_by_wrapper):
        raise UsageError(
            "include_env_kwargs needs the run: this export has no values for "
            f"{[*withheld, *withheld_by_wrapper]}."
        )
    env_kwargs, wrappers = metadata["env_kwargs"], metadata.get("wrappers", [])
    if not include_env_kwargs:
        withheld, env_kwargs = [*withheld, *env_kwargs], {}
        withheld_by_wrapper = withheld_by_wrapper | {
            name: list(kwargs)
            for x in wrappers
            if isinstance(x, dict)
            for name, kwargs in x.items()
        }
        wrappers = [next(iter(x)) if isinstance(x, dict) else x for x in wrappers]
    preprocessing = describe_atari(metadata) if metadata["family"] == "atari" else None
    return {key: value for key, value in metadata.items() if key in _EXPORTED_KEYS} | {
        "env_kwargs": env_kwargs,
        "withheld_env_kwargs": withheld,
        "wrappers": wrappers,
        "withheld_wrapper_kwargs": withheld_by_wrapper,
        "preprocessing": _PIXEL_PREPROCESSING if metadata["pixels"] else preprocessing,
    }


def describe_atari(metadata: dict[str, Any]) -> dict[str, Any]:
    """Returns a game's preprocessing. `game` is None if the stored id is not registered here."""
    register_atari_ids()
    spec = gym.registry.get(metadata["env"].rpartition(":")[2])
    options = (spec.kwargs if spec else {}) | metadata["env_kwargs"]
    game = options.get("game")
    spaces = Spaces.from_json(metadata["spaces"])
    has_all_actions, meanings = spaces.action.high == [17], None
    if game:
        meanings = ale_py.AtariEnv(game, full_action_space=has_all_actions).get_action_meanings()
    # A run of format 1 does not store `sticky_actions`, and its export may withhold the argument.
    name = "repeat_action_probability"
    probability = None if name in metadata.get("withheld_env_kwargs", ()) else options.get(name)
    return _ATARI_PREPROCESSING | {
        "stack_size": spaces.observations[0].shape[0],
        "game": game,
        "repeat_action_probability": metadata.get("sticky_actions", probability),
        "full_action_space": has_all_actions,
        "action_meanings": meanings,
        "fire_action": meanings.index("FIRE") if meanings and "FIRE" in meanings else None,
    }
