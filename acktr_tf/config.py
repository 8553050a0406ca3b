"""Every setting of a run, with its help and its constraint. Presets supply the values.

Flags and config.json are flat. `build_config` distributes them over one small config for each
class, and a setting that none of those reads does not apply to the run.
"""

import dataclasses
import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from acktr_tf.errors import UsageError
from acktr_tf.suggestions import suggest_setting

ALGOS = ("acktr", "a2c", "trpo", "npg")
PRESETS = ("tuned", "paper")
IMAGE_NETWORKS = ("nature32", "nature64", "small_cnn", "pixel_cnn")
NETWORKS = ("auto", "mlp", "wide_mlp", *IMAGE_NETWORKS)
FUNCTION_PREFIX = "function "
"""Starts the name of an environment or network that was passed as a Python function."""


class Constraint(NamedTuple):
    description: str
    predicate: Callable[[Any], bool]


def between(low: float, high: float) -> Constraint:
    return Constraint(f"from {low} to {high}", lambda value: low <= value <= high)


def one_of(*choices: str) -> Constraint:
    return Constraint(f"one of {', '.join(choices)}", lambda value: value in choices)


ANY = Constraint("", lambda value: True)
POSITIVE = Constraint("above 0", lambda value: value > 0)
NON_NEGATIVE = Constraint("0 or more", lambda value: value >= 0)
FRACTION = between(0, 1)
_DECAY = Constraint("at least 0 and below 1", lambda value: 0 <= value < 1)
_NETWORK = Constraint(
    f"one of {', '.join(NETWORKS)}, or module:function for your own",
    lambda name: name in NETWORKS or ":" in name or name.startswith(FUNCTION_PREFIX),
)


def define(text: str, constraint: Constraint = ANY, *, per_learner: bool = False) -> Any:
    """Declares a setting. With `per_learner`, a separate critic has its own, as `critic_NAME`."""
    metadata = {"help": text, "constraint": constraint, "per_learner": per_learner}
    return dataclasses.field(metadata=metadata)


@dataclasses.dataclass(frozen=True)
class RunConfig:
    algo: str = define("The algorithm.", one_of(*ALGOS))
    preset: str = define("The defaults for the settings below.", one_of(*PRESETS))
    seed: int = define("Seeds the weights, actions and environments.", between(0, 2**31 - 1))
    steps: int = define("Agent steps to train for, rounded up to whole batches.", POSITIVE)
    schedule_steps: int = define("The step at which decay ends. By default, --steps.", POSITIVE)


@dataclasses.dataclass(frozen=True)
class BatchConfig:
    num_envs: int = define("Instances of the environment.", between(1, 4096))
    rollout_steps: int = define("Steps of each in a batch: the k of k-step returns.", POSITIVE)
    statistics_fraction: float = define(
        "The fraction of a batch on which the Fisher and the KL are estimated.",
        Constraint("above 0 and at most 1", lambda value: 0 < value <= 1),
    )

    @property
    def size(self) -> int:
        return self.num_envs * self.rollout_steps


@dataclasses.dataclass(frozen=True)
class AdvantageConfig:
    gamma: float = define("The discount factor.", FRACTION)
    initial_gamma: float = define("If lower, γ rises from this over 150,000 steps.", FRACTION)
    gae_lambda: float = define("λ of the advantages. 1 gives k-step returns.", FRACTION)
    critic_lambda: float = define("λ of the critic's targets.", FRACTION)
    standardize_advantages: bool = define("Give a batch's advantages mean 0 and variance 1.")
    normalize_returns: bool = define("Have the critic predict standardised returns.")


@dataclasses.dataclass(frozen=True)
class NetworkConfig:
    network: str = define("The trunk. auto fits the observation.", _NETWORK)
    shared_trunk: bool = define("One trunk and one optimizer for the actor and the critic.")
    head_gain: float = define("The norm of the policy head's initial weights.", POSITIVE)
    initial_log_std: float = define("A Gaussian policy's initial log σ.", between(-9, 2))


@dataclasses.dataclass(frozen=True)
class RecurrentConfig:
    recurrent: str = define("A recurrent cell after the trunk.", one_of("none", "gru", "lstm"))
    recurrent_size: int = define("The cell's units.", between(1, 4096))
    sequence_length: int = define(
        "Steps of backpropagation through time: a divisor of rollout_steps. By default, the "
        "largest up to 16.",
        POSITIVE,
    )


@dataclasses.dataclass(frozen=True)
class LossConfig:
    entropy_weight: float = define(
        "The weight of the entropy, averaged over the action's components.", NON_NEGATIVE
    )
    bound_weight: float = define(
        "The weight of a Gaussian mean's squared distance beyond the action's bounds.", NON_NEGATIVE
    )
    value_weight: float = define("The weight of the critic's mean squared error.", POSITIVE)
    clip_ratio: float = define("Bounds the probability ratio on reused data. 0: none.", FRACTION)


@dataclasses.dataclass(frozen=True)
class GradientConfig:
    optimizer: str = define(
        "For the actor or the shared trunk.", one_of("kfac", "rmsprop", "adam"), per_learner=True
    )
    learning_rate: float = define(
        "η_max for K-FAC, or a first-order optimizer's learning rate.", POSITIVE, per_learner=True
    )
    epochs: int = define("Passes over each batch.", between(1, 1000), per_learner=True)
    minibatches: int = define("Gradient steps in each epoch.", POSITIVE, per_learner=True)
    decay_rate: bool = define("Decay the learning rates linearly.")


@dataclasses.dataclass(frozen=True)
class AdamConfig(GradientConfig):
    max_grad_norm: float = define("Clips RMSprop's and Adam's gradients. 0: off.", NON_NEGATIVE)


@dataclasses.dataclass(frozen=True)
class RmspropConfig(AdamConfig):
    rmsprop_epsilon: float = define("RMSprop's ε, inside the square root.", POSITIVE)


@dataclasses.dataclass(frozen=True)
class TrustRegionConfig:
    max_kl: float = define("δ, the trust region of one step, in nats.", POSITIVE, per_learner=True)
    damping: float = define("λ, added to the Fisher.", POSITIVE, per_learner=True)


@dataclasses.dataclass(frozen=True)
class KfacLearnerConfig(TrustRegionConfig, GradientConfig):
    momentum: float = define("K-FAC's momentum.", _DECAY, per_learner=True)
    damping_form: str = define(
        "factored is the paper's damping, and eigen that of its code.", one_of("factored", "eigen")
    )
    max_relative_damping: float = define(
        "Caps λ at this multiple of the curvature's trace. 0: no cap.", NON_NEGATIVE
    )
    kl_estimator: str = define(
        "The Fisher that sets the step size: K-FAC's, or the batch's full one, for one more pass. "
        "auto is full only without momentum.",
        one_of("auto", "kronecker", "full"),
    )
    factor_decay: float = define("The decay of the factors' averages, each update.", _DECAY)
    inverse_period: int = define("Updates between inversions of the factors.", POSITIVE)
    patch_examples: int = define("Examples whose patches give a convolution's A.", POSITIVE)
    max_factor_size: int = define("Wider factors keep only diagonal sub-blocks.", POSITIVE)


@dataclasses.dataclass(frozen=True)
class TrpoConfig(TrustRegionConfig):
    cg_iterations: int = define("Conjugate-gradient iterations of TRPO and NPG.", POSITIVE)


@dataclasses.dataclass(frozen=True)
class KlControlConfig:
    target_kl: float = define("Adapt learning_rate to this KL an update. 0: off.", NON_NEGATIVE)
    kl_limit: float = define("Halve an update until its KL is below this. 0: off.", NON_NEGATIVE)
    decay_kl: bool = define("Decay the actor's max_kl, and kl_limit, linearly.")


@dataclasses.dataclass(frozen=True)
class EvaluationConfig:
    eval_interval: int = define(
        "Steps between evaluations on separate environments. 0: none. By default 0, or 10,000 "
        "if another evaluation setting is given.",
        NON_NEGATIVE,
    )
    eval_episodes: int = define("Episodes in each evaluation.", between(1, 1_000_000))
    eval_greedy: bool = define("Evaluate with the most likely actions instead of samples.")
    stop_at_return: float | None = define("Stop once an evaluation's mean return reaches this.")


@dataclasses.dataclass(frozen=True)
class Config:
    """A run's configs. `settings` holds, flat, the values that they were built from."""

    run: RunConfig
    batch: BatchConfig
    advantages: AdvantageConfig
    network: NetworkConfig
    recurrent: RecurrentConfig | None
    loss: LossConfig
    actor: GradientConfig | TrpoConfig
    critic: GradientConfig | None
    kl_control: KlControlConfig
    evaluation: EvaluationConfig | None
    settings: dict[str, Any]
    background_inverses: bool = define(
        "Compute factors and inverses, and fit a separate critic, during the next rollout."
    )

    @property
    def sequence_length(self) -> int:
        """Minibatches and samples consist of whole sequences of this many steps."""
        return self.recurrent.sequence_length if self.recurrent else 1

    @property
    def fisher_sample_size(self) -> int:
        """The number of sequences on which the Fisher and the KL are estimated."""
        count = self.batch.size // self.sequence_length
        # Fewer than 4 would give a core a batch of size 1, which oneDNN convolves very slowly.
        return min(max(math.ceil(self.batch.statistics_fraction * count), 4), count)


_OPTIMIZER_CONFIGS = {"kfac": KfacLearnerConfig, "rmsprop": RmspropConfig, "adam": AdamConfig}
_CONFIG_CLASSES = (
    *(RunConfig, BatchConfig, AdvantageConfig, NetworkConfig, LossConfig),
    *(
        RecurrentConfig,
        *_OPTIMIZER_CONFIGS.values(),
        TrpoConfig,
        KlControlConfig,
        EvaluationConfig,
        Config,
    ),
)
FIELDS = {f.name: f for cls in _CONFIG_CLASSES for f in dataclasses.fields(cls) if f.metadata}
FIELDS |= {f"critic_{name}": f for name, f in FIELDS.items() if f.metadata["per_learner"]}
"""Each flag of `acktr train` that is also a key of config.json."""
GRAPH_INPUTS = {
    *("seed", "entropy_weight", "bound_weight", "value_weight", "clip_ratio"),
    *("max_kl", "damping", "momentum", "factor_decay"),
}
"""The settings that graphs read at run time, so that runs which differ in them can share graphs."""
EVALUATION_SETTINGS = {field.name for field in dataclasses.fields(EvaluationConfig)}
"""These do not affect learning, so a resumed run may change them."""


def build_config(values: Mapping[str, Any]) -> Config:
    """Builds the configs that the algorithm and the optimizers in `values` need."""
    settings: dict[str, Any] = {}

    def read_setting(name: str) -> Any:
        return settings.setdefault(name, validate_setting(name, values[name]))

    def build_part(cls: Any, prefix: str = "", **fixed: Any) -> Any:
        fields = [field for field in dataclasses.fields(cls) if field.name not in fixed]
        names = {f.name: prefix * f.metadata["per_learner"] + f.name for f in fields}
        return cls(**{key: read_setting(name) for key, name in names.items()}, **fixed)

    def build_learner(prefix: str) -> Any:
        learner = build_part(_OPTIMIZER_CONFIGS[read_setting(f"{prefix}optimizer")], prefix)
        if learner.minibatches * sequence_length > batch.size:
            raise UsageError(
                f"{prefix}minibatches is {learner.minibatches}, but a batch (num_envs × "
                f"rollout_steps) has only {batch.size // sequence_length} "
                f"{'sequences' if recurrent else 'steps'}. Lower {prefix}minibatches."
            )
        return learner

    run, batch, advantages, network, loss = map(build_part, _CONFIG_CLASSES[:5])
    recurrent = None if read_setting("recurrent") == "none" else build_part(RecurrentConfig)
    sequence_length = recurrent.sequence_length if recurrent else 1
    if batch.rollout_steps % sequence_length:
        raise UsageError(
            f"sequence_length ({sequence_length}) must divide rollout_steps "
            f"({batch.rollout_steps})."
        )
    actor = build_part(TrpoConfig) if run.algo in ("trpo", "npg") else build_learner("")
    if recurrent and isinstance(actor, TrpoConfig):
        raise UsageError(f"{run.algo} does not support recurrent. Use algo acktr or a2c.")
    if network.shared_trunk and isinstance(actor, TrpoConfig):
        raise UsageError(f"{run.algo} needs a separate critic. Omit shared_trunk.")
    if run.algo == "a2c" and isinstance(actor, KfacLearnerConfig):
        raise UsageError("a2c does not use K-FAC on the actor. Use algo acktr.")
    critic = None if network.shared_trunk else build_learner("critic_")
    kl_control = KlControlConfig(
        target_kl=isinstance(actor, GradientConfig) and read_setting("target_kl"),
        kl_limit=read_setting("kl_limit"),
        decay_kl=isinstance(actor, TrustRegionConfig) and read_setting("decay_kl"),
    )
    can_defer = critic is not None or isinstance(actor, KfacLearnerConfig)
    background = can_defer and read_setting("background_inverses")
    evaluation = build_part(EvaluationConfig) if read_setting("eval_interval") else None
    parts = run, batch, advantages, network, recurrent, loss, actor, critic, kl_control, evaluation
    return Config(*parts, settings, background)


def validate_setting(name: str, value: Any) -> Any:
    """Returns `value` as the type of the setting `name`, or raises UsageError."""
    if name not in FIELDS:
        raise UsageError(f"There is no setting {name!r}. {suggest_setting(name, FIELDS)}")
    return validate_value(name, value, FIELDS[name].type, FIELDS[name].metadata["constraint"])


def validate_value(name: str, value: Any, expected_type: Any, constraint: Constraint = ANY) -> Any:
    """Returns `value` as `expected_type`, or raises a UsageError that names it `name`."""
    if expected_type == float | None:
        return None if value is None else validate_value(name, value, float, constraint)
    if expected_type in (int, float):
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        is_valid = is_number and math.isfinite(value) and expected_type(value) == value
    else:
        is_valid = isinstance(value, expected_type)
    if not is_valid:
        names = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
        raise UsageError(f"{name} must be {names[expected_type]}, not {value!r}.")
    if not constraint.predicate(value := expected_type(value)):
        raise UsageError(f"{name} must be {constraint.description}, not {value!r}.")
    return value


def format_algo(settings: Mapping[str, Any]) -> str:
    """Returns the algorithm's name, with the optimizer where an ablation has replaced K-FAC."""
    algo, optimizer = settings["algo"], settings.get("optimizer", "kfac")
    return f"acktr with {optimizer}" if algo == "acktr" and optimizer != "kfac" else algo
