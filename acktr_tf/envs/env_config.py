"""Resolves the `env` argument to an `EnvConfig`."""

import contextlib
import dataclasses
import difflib
import functools
import inspect
import json
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym

from acktr_tf.config import Constraint, between, validate_value
from acktr_tf.envs import gl
from acktr_tf.envs.fingerprint import compute_fingerprint
from acktr_tf.envs.wrappers import WrapperConfig, get_function_name, resolve_wrappers
from acktr_tf.errors import UsageError
from acktr_tf.user_modules import import_user_module

EnvArgument = str | Callable[..., gym.Env | gym.vector.VectorEnv] | gym.vector.VectorEnv
INSTANCE_PREFIX = "VectorEnv "
"""Starts the name of an environment that was passed as an instance."""
ATARI_FRAME_STACK = 4
_TIME_LIMIT = Constraint("above 0, or -1 for no limit", lambda value: value > 0 or value == -1)


@dataclasses.dataclass(frozen=True)
class EnvConfig:
    """Creates instances of one environment. It can be sent to a worker process.

    Attributes:
        source: a registered spec, a function, or the user's vector environment itself.
        fingerprint: a hash that distinguishes its functions from others of the same names.
        action_masks: whether to use an action mask if the environment has one.
    """

    name: str
    kwargs: dict[str, Any]
    pixels: bool
    source: Any
    fingerprint: str | None = None
    wrappers: tuple[WrapperConfig, ...] = ()
    frame_stack: int = 1
    info_keys: tuple[str, ...] = ()
    action_masks: bool = True

    @property
    def is_atari(self) -> bool:
        return getattr(self.source, "entry_point", None) == "ale_py.env:AtariEnv"

    @property
    def is_mujoco(self) -> bool:
        return ".mujoco." in str(getattr(self.source, "entry_point", ""))

    @property
    def is_instance(self) -> bool:
        """Whether `source` is the user's vector environment, of which there is no second copy."""
        return is_vector_env(self.source)

    @property
    def takes_num_envs(self) -> bool:
        """Whether `source` is a function with a parameter `num_envs` that the user has not set."""
        if callable(self.source) and not self.is_instance:
            with contextlib.suppress(ValueError):  # A native function may have no signature.
                is_set = "num_envs" in self.kwargs | getattr(self.source, "keywords", {})
                return "num_envs" in inspect.signature(self.source).parameters and not is_set
        return False

    @property
    def functions(self) -> list[Callable[..., Any]]:
        """The Python objects that `fingerprint` covers."""
        wrappers = [wrapper.function for wrapper in self.wrappers if not wrapper.is_named]
        return [self.source] * (callable(self.source) and not self.is_instance) + wrappers

    def to_metadata(self) -> dict[str, Any]:
        """Returns this environment's entries in config.json."""
        return {
            "env": self.name,
            "env_kwargs": self.kwargs,
            **({"env_fingerprint": self.fingerprint} if self.fingerprint else {}),
            "pixels": self.pixels,
            "wrappers": [wrapper.to_json() for wrapper in self.wrappers],
            "frame_stack": self.frame_stack,
            "info_keys": list(self.info_keys),
        }

    def create_env(self, num_envs: int = 1) -> Any:
        """Returns one instance or the user's vector environment, with `wrappers` applied.

        For Atari games, `AleVectorEnv` creates a batch instead.
        """
        gl.choose_backend()
        if self.is_mujoco:
            from acktr_tf.envs import physics

            physics.redirect_warnings()
        env = self.source if self.is_instance else self._create_base_env(num_envs)
        if self.is_mujoco:
            physics.stop_profiling()
        with contextlib.ExitStack() as on_error:
            if not self.is_instance:
                on_error.callback(lambda: env.close())
            if self.pixels:
                if is_vector_env(env):
                    raise UsageError(f"pixels is for MuJoCo tasks, and {self.name} is a VectorEnv.")
                from acktr_tf.envs.pixels import PixelObservation

                env = PixelObservation(env)
            for wrapper in self.wrappers:
                env = _apply_wrapper(wrapper, env)
            on_error.pop_all()
        return env

    def _create_base_env(self, num_envs: int) -> Any:
        try:
            if callable(self.source):
                count = {"num_envs": num_envs} if self.takes_num_envs else {}
                env = self.source(**self.kwargs, **count)
            else:
                env = gym.make(self.source, **{"disable_env_checker": True, **self.kwargs})
        except (gym.error.Error, ImportError) as error:
            raise UsageError(f"Cannot create {self.name}: {error}") from error
        except TypeError as error:
            cause = str(error).split(" was raised from")[0]
            if "gymnasium.Env" in cause:
                raise UsageError(f"Cannot create {self.name}: {cause}") from error
            if "argument" not in cause:
                raise
            raise UsageError(f"Cannot create {self.name}: {cause}. Check env_kwargs.") from error
        if not isinstance(env, gym.Env) and not is_vector_env(env):
            raise UsageError(
                f"{self.name} returned a {type(env).__name__}, not a gymnasium.Env or a "
                "gymnasium.vector.VectorEnv."
            )
        return env


def resolve_env(
    env: EnvArgument,
    kwargs: dict[str, Any] | None = None,
    pixels: bool = False,
    *,
    wrappers: Any = (),
    frame_stack: int | None = None,
    info_keys: str | Sequence[str] | None = (),
    action_masks: bool = True,
) -> EnvConfig:
    """Validates the arguments that describe an environment.

    Args:
        env: a Gymnasium id, an unversioned name in any case, `module:Id`, `module:function`, a
            function, or a vector environment.
        wrappers: a list or comma-separated names. Each is `module:Name`, `module.Name`, a name in
            gymnasium.wrappers or a callable, or maps one of those to its arguments.
        frame_stack: the number of observations to stack. None is 4 for Atari ids, and else 1.
        info_keys: the entries of an episode's last info to report, as a list or comma-separated.
    """
    kwargs = dict(kwargs or {})
    try:
        json.dumps(kwargs)
    except TypeError as error:
        raise UsageError(
            f"env_kwargs are stored as JSON, but: {error}. Pass a function as env instead."
        ) from None
    if (limit := kwargs.get("max_episode_steps")) is not None:
        kwargs["max_episode_steps"] = validate_value("max_episode_steps", limit, int, _TIME_LIMIT)
    name, source = _resolve_source(env)
    config = EnvConfig(
        name,
        kwargs,
        validate_value("pixels", pixels, bool),
        source,
        wrappers=resolve_wrappers(wrappers),
        info_keys=_parse_info_keys(info_keys),
        action_masks=validate_value("action_masks", action_masks, bool),
    )
    if config.is_instance and kwargs:
        raise UsageError(f"env_kwargs {list(kwargs)} cannot apply: {name} is already created.")
    if pixels and config.is_atari:
        raise UsageError("pixels is for MuJoCo tasks. Atari games always use their frames.")
    if config.wrappers and config.is_atari:
        raise UsageError(
            f"wrappers ({config.wrappers[0].name}) cannot apply to {name}, which runs in ale-py's "
            "native vector environment. Pass a function that creates and wraps the game as env."
        )
    if frame_stack is None:
        frame_stack = ATARI_FRAME_STACK if config.is_atari else 1
    return dataclasses.replace(
        config,
        frame_stack=validate_value("frame_stack", frame_stack, int, between(1, 64)),
        fingerprint=compute_fingerprint(*config.functions) if config.functions else None,
    )


def is_vector_env(env: Any) -> bool:
    """Also accepts a class that has the interface but not the base class, such as EnvPool's."""
    names = ("num_envs", "single_observation_space", "single_action_space", "step")
    return not isinstance(env, type) and all(hasattr(env, name) for name in names)


@functools.cache
def register_atari_ids() -> None:
    """Not on import, so that workers, which receive the registry, start without the emulator."""
    import ale_py

    # Games that came later, such as Surround, have no id for the paper's protocol.
    for spec in [spec for spec in gym.registry.values() if spec.namespace == "ALE"]:
        if (env_id := f"{spec.name}NoFrameskip-v4") not in gym.registry:
            options = spec.kwargs | {"repeat_action_probability": 0.0, "frameskip": 1}
            gym.register(env_id, spec.entry_point, kwargs=options)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)


def _resolve_source(env: EnvArgument) -> tuple[str, Any]:
    register_atari_ids()
    if is_vector_env(env):
        base = getattr(env, "unwrapped", env)
        return INSTANCE_PREFIX + getattr(getattr(env, "spec", None), "id", type(base).__name__), env
    if callable(env):
        return get_function_name(env), env
    if not isinstance(env, str):
        raise UsageError(
            "env must be a name, a function that creates an environment, or a Gymnasium "
            f"VectorEnv, not {env!r}: training needs several instances."
        )
    module, colon, name = env.strip().rpartition(":")
    function = getattr(import_user_module(module), name, None) if module else None
    try:
        spec = _find_spec(name)
    except UsageError:
        if not callable(function):
            raise
    else:
        # `my_envs:hopper` is the user's function, although it also matches Hopper-v5.
        is_builtin = str(spec.entry_point).startswith(("gymnasium.", "ale_py."))
        if not (callable(function) and is_builtin):
            return module + colon + spec.id, spec
    return module + colon + name, function


def _apply_wrapper(wrapper: WrapperConfig, env: Any) -> Any:
    is_vector = is_vector_env(env)
    expected = "gymnasium.vector.VectorEnv" if is_vector else "gymnasium.Env"
    if is_vector and isinstance(wrapper.function, type) and issubclass(wrapper.function, gym.Env):
        raise UsageError(
            f"The wrapper {wrapper.name} takes a single environment, but env is a VectorEnv. Use "
            "a vector wrapper, such as those in gymnasium.wrappers.vector."
        )
    try:
        wrapped = wrapper.function(env, **wrapper.kwargs)
    except TypeError as error:
        if "argument" not in str(error):
            raise
        raise UsageError(
            f"Cannot apply the wrapper {wrapper.name}: {error}. Give its arguments as "
            f'{{"{wrapper.name}": {{"name": value}}}}.'
        ) from error
    if not (is_vector_env(wrapped) if is_vector else isinstance(wrapped, gym.Env)):
        raise UsageError(
            f"The wrapper {wrapper.name} returned a {type(wrapped).__name__}, not a {expected}."
        )
    return wrapped


def _parse_info_keys(info_keys: Any) -> tuple[str, ...]:
    keys = info_keys.split(",") if isinstance(info_keys, str) else info_keys or ()
    if not isinstance(keys, list | tuple) or not all(isinstance(key, str) for key in keys):
        raise UsageError(f"info_keys must be a list of names, not {info_keys!r}.")
    return tuple(dict.fromkeys(key.strip() for key in keys if key.strip()))


def _find_spec(name: str) -> gym.envs.registration.EnvSpec:
    ids = {}
    for spec in sorted(gym.registry.values(), key=lambda spec: spec.version or 0):
        ids[spec.id.lower()] = spec.id
        ids[spec.id.lower().removesuffix(f"-v{spec.version}")] = spec.id
    # An unversioned game name selects the paper's protocol.
    for spec in gym.registry.values():
        if spec.id.endswith("NoFrameskip-v4"):
            ids[spec.id.lower().removesuffix("noframeskip-v4")] = spec.id
            ids[spec.kwargs.get("game", spec.id)] = spec.id
    env_id = name if name in gym.registry else ids.get(name.lower())
    if env_id is None:
        close_matches = difflib.get_close_matches(name.lower(), ids, n=1)
        hint = (
            f"Did you mean {ids[close_matches[0]]}?"
            if close_matches
            else "For your own, use module:Id or module:function."
        )
        raise UsageError(f"There is no environment {name!r}. {hint}")
    return gym.registry[env_id]
