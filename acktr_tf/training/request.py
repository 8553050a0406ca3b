"""Validates a request to train, and resolves it to a config. Imports no TensorFlow."""

import dataclasses
import os
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

from acktr_tf.config import FIELDS, NON_NEGATIVE, POSITIVE, Config, one_of, validate_value
from acktr_tf.envs.compatibility import check_same_spaces
from acktr_tf.envs.env_config import EnvArgument, EnvConfig, get_function_name, resolve_env
from acktr_tf.envs.spaces import Spaces
from acktr_tf.envs.vector.sharding import EnvProperties, count_available_cores, inspect_env
from acktr_tf.errors import UsageError
from acktr_tf.presets import resolve_config
from acktr_tf.runs import run_directory
from acktr_tf.settings_file import read_settings_file
from acktr_tf.suggestions import suggest_setting
from acktr_tf.training import membership, warm_start

PathArgument = str | os.PathLike[str]

RUN_DEFAULTS = {"algo": "acktr", "preset": "tuned", "seed": 0}
_ENV_KEYS = (
    "env",
    "env_kwargs",
    "pixels",
    "wrappers",
    "frame_stack",
    "info_keys",
    "init_from",
    "eval_env",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """A validated request.

    Attributes:
        metadata: the run's config.json.
        has_steps: whether `steps` was given. If not, the config's value is a placeholder.
        has_schedule: whether `steps` or `schedule_steps` was given.
        env_arguments: the arguments of `evaluate` that stored metadata cannot supply.
        cores: those of this learner.
        learner_index: 0 for the chief, which alone has a `directory`.
        is_in_cluster: whether the learners are the tasks of TF_CONFIG.
        start_time: the request's `time.monotonic()`.
    """

    config: Config
    metadata: dict[str, Any]
    spaces: Spaces
    env_config: EnvConfig
    eval_env_config: EnvConfig
    env_arguments: dict[str, Any]
    directory: Path | None
    network: str | Callable[..., Any]
    has_steps: bool
    has_schedule: bool
    cores: int
    device: str
    learner_index: int
    num_learners: int
    is_in_cluster: bool
    checkpoint_seconds: float
    progress: bool
    start_time: float

    @property
    def learner_config(self) -> Config:
        """`config`, with only this learner's environments: every `num_learners`-th one."""
        batch = self.config.batch
        num_envs = len(range(self.learner_index, batch.num_envs, self.num_learners))
        return dataclasses.replace(self.config, batch=dataclasses.replace(batch, num_envs=num_envs))

    def get_settings(self) -> dict[str, Any]:
        """Returns the resolved settings, as a settings file has them."""
        settings = {
            name: self.metadata[name] for name in _ENV_KEYS if name in self.metadata
        } | self.config.settings
        if settings["schedule_steps"] == settings["steps"]:
            del settings["schedule_steps"]
        if not self.has_steps:
            del settings["steps"]
        return settings


def resolve_request(config: PathArgument | None = None, **arguments: Any) -> TrainingRequest:
    """Resolves the arguments of `acktr_tf.train`. Those that are not None override `config`'s."""
    given = {name: value for name, value in arguments.items() if value is not None}
    values, optional = read_settings_file(config).apply_overrides(given) if config else (given, ())
    return resolve_arguments(optional, **values)


def resolve_arguments(
    optional: Collection[str] = (),
    get_properties: Callable[[EnvConfig], EnvProperties] = inspect_env,
    /,
    *,
    env: EnvArgument | None = None,
    out: PathArgument | None = None,
    env_kwargs: dict[str, Any] | None = None,
    pixels: bool = False,
    wrappers: Sequence[Any] = (),
    frame_stack: int | None = None,
    info_keys: Sequence[str] = (),
    eval_env: EnvArgument | None = None,
    init_from: PathArgument | None = None,
    cores: int | None = None,
    device: str = "auto",
    num_learners: int | None = None,
    checkpoint_seconds: float = 30.0,
    progress: bool = True,
    **settings: Any,
) -> TrainingRequest:
    """Resolves the arguments of `acktr_tf.train`, without a settings file.

    Args:
        optional: the `settings` to omit, instead of rejecting them, if they do not apply.
        get_properties: a suite passes a cache, so that it opens each environment once.
    """
    start_time = time.monotonic()
    if env is None:
        raise UsageError("env is required, as an argument or in the settings file.")
    cores = count_available_cores() if cores is None else cores
    cores = validate_value("cores", cores, int, POSITIVE)
    validate_value("device", device, str, one_of("auto", "cpu", "gpu"))
    validate_value("checkpoint_seconds", checkpoint_seconds, float, NON_NEGATIVE)
    learner_index, num_learners, is_in_cluster = membership.resolve_membership(num_learners)
    if learner_index:
        out = init_from = None
    network = settings.get("network")
    if callable(network):
        settings["network"] = get_function_name(network)
    directory = None if out is None else Path(out).expanduser().absolute()
    stored = run_directory.read_stored_metadata(directory) if directory else None

    def resolve_with_options(env: EnvArgument) -> EnvConfig:
        return resolve_env(
            env,
            env_kwargs,
            validate_value("pixels", pixels, bool),
            wrappers=wrappers,
            frame_stack=frame_stack,
            info_keys=info_keys,
            action_masks=not stored or run_directory.has_action_mask(stored),
        )

    env_config = resolve_with_options(env)
    properties = get_properties(env_config)
    spaces, env_type, inherited = properties.spaces, properties.env_type, {}
    source = str(Path(init_from).expanduser().absolute()) if init_from else None
    if stored:
        source = source or stored["init_from"]
    elif source:
        inherited = warm_start.read_network_settings(Path(source), spaces, settings)
    if properties.num_envs:
        inherited["num_envs"] = properties.num_envs
    for name in settings.keys() - FIELDS.keys():
        known_names = [*FIELDS, *(resolve_arguments.__kwdefaults__ or ()), "config"]
        raise UsageError(f"There is no setting {name!r}. {suggest_setting(name, known_names)}")
    requested = RUN_DEFAULTS | {"steps": 1} | settings
    config = resolve_config(
        env_type, requested, stored, optional, len(spaces.action.low), inherited
    )
    eval_env_config = env_config if eval_env is None else resolve_with_options(eval_env)
    if eval_env is not None:
        if not config.evaluation:
            raise UsageError("eval_env needs an eval_interval above 0.")
        check_same_spaces(spaces, "env", get_properties(eval_env_config).spaces, "eval_env")
    elif config.evaluation and env_config.is_instance:
        raise UsageError("Evaluation needs a separate environment. Pass one as eval_env.")
    if properties.num_envs not in (None, config.batch.num_envs):
        raise UsageError(
            f"num_envs is {config.batch.num_envs}, but {env_config.name} has "
            f"{properties.num_envs} instances. Omit num_envs."
        )
    if num_learners > 1:
        membership.check_divisible(config, num_learners, properties.num_envs is not None)
    chosen = settings.keys() & config.settings.keys() - {*RUN_DEFAULTS, "steps", *optional}
    return TrainingRequest(
        config=config,
        metadata=run_directory.build_metadata(
            env_config,
            env_type,
            config,
            spaces,
            chosen,
            properties.sticky_actions,
            source,
        )
        | ({} if eval_env is None else {"eval_env": eval_env_config.name}),
        spaces=spaces,
        env_config=env_config,
        eval_env_config=eval_env_config,
        env_arguments={"env": env if eval_env is None else eval_env, "wrappers": wrappers},
        directory=directory,
        network=network if callable(network) else config.network.network,
        has_steps="steps" in settings,
        has_schedule=bool(settings.keys() & {"steps", "schedule_steps"}),
        cores=cores if is_in_cluster else max(cores // num_learners, 1),
        device=device,
        learner_index=learner_index,
        num_learners=num_learners,
        is_in_cluster=is_in_cluster,
        checkpoint_seconds=checkpoint_seconds,
        progress=progress,
        start_time=start_time,
    )
