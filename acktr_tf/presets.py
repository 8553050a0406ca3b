"""The presets, as data. A setting comes from the last layer that has it:
COMMON, the environment type, the algorithm, its `tuned` changes, and the user.
"""

from collections.abc import Collection
from typing import Any

from acktr_tf.config import (
    EVALUATION_SETTINGS,
    FIELDS,
    IMAGE_NETWORKS,
    NETWORKS,
    Config,
    build_config,
    validate_setting,
)
from acktr_tf.errors import UsageError

Settings = dict[str, Any]

_MAX_SEQUENCE_LENGTH = 16
_DEFAULT_EVAL_INTERVAL = 10_000

COMMON: Settings = dict(
    gamma=0.99,
    initial_gamma=1.0,
    network="auto",
    recurrent="none",
    recurrent_size=64,
    head_gain=0.01,
    initial_log_std=0.0,
    bound_weight=0.0,
    value_weight=0.5,
    clip_ratio=0.0,
    optimizer="kfac",
    damping=0.01,
    momentum=0.9,
    epochs=1,
    minibatches=1,
    target_kl=0.0,
    kl_limit=0.0,
    decay_rate=False,
    decay_kl=False,
    max_grad_norm=0.5,
    rmsprop_epsilon=1e-5,
    critic_optimizer="kfac",
    critic_learning_rate=0.001,
    critic_max_kl=0.15,
    critic_damping=0.1,
    critic_momentum=0.9,
    critic_epochs=25,
    critic_minibatches=1,
    damping_form="factored",
    max_relative_damping=0.0,
    kl_estimator="auto",
    factor_decay=0.95,
    background_inverses=True,
    patch_examples=8,
    max_factor_size=4096,
    cg_iterations=10,
    eval_interval=0,
    eval_episodes=10,
    eval_greedy=True,
    stop_at_return=None,
)

_MUJOCO: Settings = dict(
    gae_lambda=0.97,
    critic_lambda=1.0,
    critic_damping=0.001,
    standardize_advantages=True,
    normalize_returns=True,
    shared_trunk=False,
    entropy_weight=0.0,
    learning_rate=0.03,
    max_kl=0.005,
    target_kl=0.002,
)

# ACKTR as in the paper, with the authors' code filling its gaps.
ENV_TYPES: dict[str, Settings] = {
    "atari": dict(
        num_envs=32,
        rollout_steps=20,
        gae_lambda=1.0,
        critic_lambda=1.0,
        standardize_advantages=False,
        normalize_returns=False,
        network="nature32",
        shared_trunk=True,
        head_gain=1.0,
        value_weight=0.25,
        entropy_weight=0.01,
        learning_rate=0.25,
        max_kl=0.0005,
        decay_rate=True,
        critic_learning_rate=0.25,
        critic_max_kl=0.0005,
        critic_damping=0.01,
        critic_epochs=1,
        factor_decay=0.99,
        inverse_period=20,
        statistics_fraction=0.05,
    ),
    "state": _MUJOCO
    | dict(
        num_envs=50, rollout_steps=50, factor_decay=0.8, inverse_period=1, statistics_fraction=1
    ),
    "pixels": _MUJOCO
    | dict(
        num_envs=32,
        rollout_steps=250,
        critic_epochs=1,
        critic_minibatches=25,
        inverse_period=1,
        statistics_fraction=0.1,
    ),
}

# What a first-order optimizer starts from when it takes K-FAC's place in ACKTR.
FIRST_ORDER_RATES = {"rmsprop": 7e-4, "adam": 3e-4}

# The authors' code moves ACKTR's log standard deviation 200 times faster, from 0.
_LOW_STD: Settings = dict(initial_log_std=-0.7)
_A2C: Settings = dict(
    optimizer="rmsprop",
    learning_rate=7e-4,
    critic_optimizer="rmsprop",
    critic_learning_rate=7e-4,
)
_TRPO: Settings = dict(
    shared_trunk=False,
    target_kl=0.0,
    decay_rate=False,
    entropy_weight=0.0,
    standardize_advantages=True,
    max_grad_norm=0.0,
    critic_optimizer="adam",
    statistics_fraction=0.2,
)
_TRPO_MUJOCO: Settings = _TRPO | dict(
    gae_lambda=0.98,
    critic_lambda=0.98,
    max_kl=0.01,
    damping=0.1,
    critic_learning_rate=1e-3,
    critic_epochs=5,
)

METHODS: dict[tuple[str, str], Settings] = {
    ("atari", "a2c"): _A2C | dict(num_envs=16, rollout_steps=5, network="nature64", head_gain=0.01),
    ("state", "acktr"): _LOW_STD,
    ("pixels", "acktr"): _LOW_STD,
    ("state", "a2c"): _A2C,
    ("pixels", "a2c"): _A2C,
    ("atari", "trpo"): _TRPO
    | dict(
        num_envs=4,
        rollout_steps=128,
        network="small_cnn",
        head_gain=0.01,
        gamma=0.98,
        max_kl=0.001,
        damping=0.001,
        critic_learning_rate=1e-4,
        critic_epochs=3,
        critic_minibatches=8,
    ),
    ("state", "trpo"): _TRPO_MUJOCO | dict(rollout_steps=500, critic_minibatches=100),
    ("pixels", "trpo"): _TRPO_MUJOCO | dict(critic_minibatches=32),
}

_TUNED_A2C: Settings = dict(
    target_kl=0.0,
    decay_rate=True,
    num_envs=16,
    rollout_steps=5,
    gae_lambda=0.95,
    critic_lambda=0.95,
    standardize_advantages=False,
    initial_log_std=-0.5,
    bound_weight=0.01,
    critic_epochs=1,
    critic_minibatches=1,
)
_TUNED_TRPO: Settings = _LOW_STD | dict(num_envs=16, rollout_steps=64, critic_minibatches=16)
_TUNED_MUJOCO: Settings = dict(
    rollout_steps=64,
    initial_log_std=-0.5,
    learning_rate=1.0,
    momentum=0.5,
    target_kl=0.0,
    decay_kl=True,
    critic_learning_rate=0.3,
    critic_max_kl=0.01,
    critic_damping=0.1,
    critic_momentum=0.5,
    factor_decay=0.9,
    kl_limit=0.1,
    max_relative_damping=0.05,
)


TUNED_RECURRENT: Settings = dict(
    network="mlp",
    rollout_steps=128,
    statistics_fraction=0.5,
    gamma=0.99,
    initial_gamma=0.98,
    gae_lambda=0.8,
    critic_lambda=0.9,
    entropy_weight=0.01,
    damping=0.02,
    minibatches=4,
    critic_damping=0.02,
    critic_epochs=8,
    critic_minibatches=4,
)
"""What `tuned` ACKTR from state changes for a recurrent policy."""


def get_action_settings(action_size: int) -> Settings:
    """Returns what `tuned` ACKTR from state changes for an action of `action_size` components."""
    if action_size > 6:
        # Each component adds its noise to the advantages, so many need a shorter horizon.
        return dict(initial_gamma=1.0, gae_lambda=0.7, critic_lambda=0.95, damping=0.2)
    return dict(entropy_weight=0.08 * action_size / 6) if action_size > 2 else {}


TUNED: dict[tuple[str, str], Settings] = {
    ("atari", "acktr"): dict(
        gae_lambda=0.9,
        critic_lambda=0.9,
        decay_kl=True,
        clip_ratio=0.2,
        minibatches=4,
        damping=0.001,
    ),
    ("state", "acktr"): _TUNED_MUJOCO
    | dict(
        num_envs=16,
        network="wide_mlp",
        gamma=0.995,
        initial_gamma=0.99,
        gae_lambda=0.9,
        critic_lambda=0.97,
        entropy_weight=0.03,
        clip_ratio=0.4,
        max_kl=0.003,
        damping=0.5,
        epochs=4,
        minibatches=2,
        critic_epochs=4,
        critic_minibatches=2,
    ),
    ("pixels", "acktr"): _TUNED_MUJOCO
    | dict(
        gae_lambda=0.95,
        critic_lambda=0.95,
        clip_ratio=0.2,
        max_kl=0.004,
        damping=0.3,
        minibatches=8,
        critic_minibatches=8,
        inverse_period=4,
        max_factor_size=1024,
    ),
    ("atari", "a2c"): dict(value_weight=0.5, rmsprop_epsilon=1e-10),
    ("state", "a2c"): _TUNED_A2C,
    ("pixels", "a2c"): _TUNED_A2C,
    ("state", "trpo"): _TUNED_TRPO,
    ("pixels", "trpo"): _TUNED_TRPO,
}


def resolve_config(
    env_type: str,
    requested: Settings,
    stored: Settings | None = None,
    optional: Collection[str] = (),
    action_size: int = 1,
    inherited: Settings | None = None,
) -> Config:
    """Returns the config with the `requested` settings, and the preset's values for the rest.

    Args:
        env_type: atari, state or pixels.
        requested: at least `algo`, `preset`, `seed` and `steps`.
        stored: the config.json of the run to resume. It keeps the preset values that it began with.
        optional: requested settings to omit, instead of rejecting them, if they do not apply.
        action_size: the action's number of components.
        inherited: values that replace the preset's, from the run that this one starts from.
    """
    requested = {name: validate_setting(name, value) for name, value in requested.items()}
    algo, preset = requested["algo"], requested["preset"]
    key = env_type, "trpo" if algo == "npg" else algo
    defaults = COMMON | ENV_TYPES[env_type] | METHODS.get(key, {})
    defaults |= TUNED.get(key, {}) if preset == "tuned" else {}
    if (key, preset) == (("state", "acktr"), "tuned"):
        is_recurrent = ((stored or {}) | (inherited or {}) | requested).get(
            "recurrent", "none"
        ) != "none"
        defaults |= TUNED_RECURRENT if is_recurrent else get_action_settings(action_size)
    for prefix in ("", "critic_"):
        optimizer = requested.get(f"{prefix}optimizer")
        if optimizer in FIRST_ORDER_RATES and defaults[f"{prefix}optimizer"] == "kfac":
            defaults[f"{prefix}learning_rate"] = FIRST_ORDER_RATES[optimizer]
    defaults |= inherited or {}
    if stored and (stored["family"], stored["algo"], stored["preset"]) == (env_type, algo, preset):
        names = FIELDS.keys() & stored.keys() - {*stored.get("chosen", ()), *EVALUATION_SETTINGS}
        # Any other stored network names a module, which only the user may choose to import.
        names -= set() if stored["network"] in NETWORKS else {"network"}
        defaults |= {name: stored[name] for name in names}
    if requested.keys() & EVALUATION_SETTINGS - {*optional}:
        defaults["eval_interval"] = _DEFAULT_EVAL_INTERVAL
    if (defaults | requested)["recurrent"] != "none":
        _fit_sequences(defaults, requested)
    config = build_config(defaults | {"schedule_steps": requested["steps"]} | requested)
    actor_optimizer = config.settings.get("optimizer")
    if unused := [name for name in requested if name not in {*config.settings, *optional}]:
        if unused[0] in ("recurrent_size", "sequence_length"):
            raise UsageError(f"{unused[0]} needs recurrent: gru or lstm.")
        if unused[0] in EVALUATION_SETTINGS:
            raise UsageError(f"{unused[0]} needs an eval_interval above 0.")
        critic = f"critic_optimizer={config.critic.optimizer}" if config.critic else "shared_trunk"
        actor = f"optimizer={actor_optimizer} and " if actor_optimizer else ""
        raise UsageError(f"{algo} with {actor}{critic} does not use {', '.join(unused)}. Omit it.")
    network = config.network.network
    if env_type == "state" and network in IMAGE_NETWORKS:
        raise UsageError(f"Network {network} needs an image, and the observation has none.")
    return config


def _fit_sequences(defaults: Settings, requested: Settings) -> None:
    """Sets the `defaults` that depend on how a rollout divides into sequences."""
    rollout_steps = (defaults | requested)["rollout_steps"]
    divisors = [n for n in range(1, _MAX_SEQUENCE_LENGTH + 1) if rollout_steps % n == 0]
    defaults.setdefault("sequence_length", divisors[-1])
    values = defaults | requested
    count = values["num_envs"] * max(rollout_steps // values["sequence_length"], 1)
    for name in ("minibatches", "critic_minibatches"):
        defaults[name] = min(defaults[name], count)
