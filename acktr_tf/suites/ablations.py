"""The studies of the `ablations` suite."""

from collections.abc import Sequence

from acktr_tf.suites.plan import PAPER_ALGOS, Methods, Study

DESCRIPTION = """\
What each part of ACKTR contributes, in the studies that --studies selects.
Runs have 10M steps on Atari and 1M on MuJoCo, except in the two studies that measure speed, whose
jobs are shorter and run one at a time.

  natural_gradient  on neither actor nor critic, on the actor only, and on both
  batch             160 against 640, for ACKTR and A2C
  eta_max           the paper's grids of η_max
  adam              the tuned preset with Adam instead of K-FAC, at four learning rates
  speed             steps per second by batch size, for ACKTR, A2C and TRPO
  inverses          background inverses against synchronous ones"""
STEPS = {"atari": 10e6, "state": 1e6}


def build_natural_gradient_methods(env_type: str) -> Methods:
    methods: Methods = {
        "a2c": dict(algo="a2c"),
        "acktr_actor_only": dict(algo="acktr", shared_trunk=False, critic_optimizer="adam"),
        "acktr": dict(algo="acktr"),
    }
    if env_type == "atari":
        # Two optimizers need two networks. This run isolates the effect of separate networks.
        methods["acktr_separate"] = dict(algo="acktr", shared_trunk=False)
    return methods


def build_batch_methods(env_type: str) -> Methods:
    return _build_methods_by_batch(
        env_type, ["acktr", "a2c"], {"atari": [160, 640], "state": [2500, 10_000]}
    )


def build_speed_methods(env_type: str) -> Methods:
    return _build_methods_by_batch(
        env_type, PAPER_ALGOS, {"atari": [80, 160, 640], "state": [1000, 2500, 25_000]}
    )


def _build_methods_by_batch(
    env_type: str, algos: Sequence[str], sizes: dict[str, list[int]]
) -> Methods:
    """Splits each batch as ACKTR does: into rollouts of 20 steps, or over 20 environments."""
    fixed_setting, varied_setting = "rollout_steps", "num_envs"
    if env_type == "state":
        fixed_setting, varied_setting = varied_setting, fixed_setting
    return {
        f"{algo}_batch{size}": {"algo": algo, fixed_setting: 20, varied_setting: size // 20}
        for algo in algos
        for size in sizes[env_type]
    }


def build_eta_max_methods(env_type: str) -> Methods:
    # With target_kl > 0 the learning rate adapts, and its initial value has little effect.
    return {
        f"acktr_eta{learning_rate}": dict(algo="acktr", learning_rate=learning_rate, target_kl=0.0)
        for learning_rate in {"atari": [0.7, 0.2, 0.07, 0.02], "state": [0.3, 0.03, 0.003]}[
            env_type
        ]
    }


def build_adam_methods(env_type: str) -> Methods:
    tuned = dict(algo="acktr", preset="tuned")
    methods: Methods = {"acktr": tuned}
    # On Atari one optimizer serves the shared trunk.
    prefixes = [""] if env_type == "atari" else ["", "critic_"]
    for learning_rate in (1e-4, 3e-4, 1e-3, 3e-3):
        settings = {"optimizer": "adam", "learning_rate": learning_rate}
        methods[f"adam_rate{learning_rate}"] = tuned | {
            prefix + name: value for prefix in prefixes for name, value in settings.items()
        }
    return methods


def build_inverses_methods(env_type: str) -> Methods:
    return {
        "acktr_background": dict(algo="acktr", background_inverses=True),
        "acktr_synchronous": dict(algo="acktr", background_inverses=False),
    }


STUDIES = [
    Study(
        name="natural_gradient",
        tasks=["Breakout", "HalfCheetah"],
        steps=STEPS,
        methods=build_natural_gradient_methods,
    ),
    Study(name="batch", tasks=["Breakout"], steps=STEPS, methods=build_batch_methods),
    Study(
        name="eta_max",
        tasks=["Breakout", "Reacher", "Hopper"],
        steps=STEPS,
        methods=build_eta_max_methods,
    ),
    Study(name="adam", tasks=["Breakout", "Hopper"], steps=STEPS, methods=build_adam_methods),
    Study(
        name="speed",
        tasks=["Breakout", "Hopper"],
        steps={"atari": 64_000, "state": 250_000},
        methods=build_speed_methods,
        timed=True,
    ),
    Study(
        name="inverses",
        tasks=["Breakout", "Hopper"],
        steps={"atari": 1e6, "state": 250_000},
        methods=build_inverses_methods,
        timed=True,
    ),
]
