"""The suites that `acktr suite` runs: the paper's experiments."""

from collections.abc import Sequence
from typing import NamedTuple

from acktr_tf.results.readers import published
from acktr_tf.suites import ablations
from acktr_tf.suites.plan import PAPER_ALGOS, Study


class Suite(NamedTuple):
    """Studies that share a command. `algos` are the default methods, and none means all."""

    description: str
    studies: Sequence[Study]
    algos: Sequence[str] = PAPER_ALGOS


_GAMES = sorted(name for name, suite in published.load_suites().items() if suite == "atari")
ATARI = Study(
    tasks=["BeamRider", "Breakout", "Pong", "Qbert", "Seaquest", "SpaceInvaders"],
    steps={"atari": 10e6},
    task_lists={
        "44": [game for game in _GAMES if "acktr" in published.get_table4_scores(game)],
        "57": _GAMES,
        "all": _GAMES,
    },
)
MUJOCO_STATE = Study(
    tasks=[
        *("Ant", "HalfCheetah", "Hopper", "InvertedPendulum", "InvertedDoublePendulum"),
        *("Reacher", "Swimmer", "Walker2d"),
    ],
    steps={"state": 1e6},
)
MUJOCO_PIXELS = Study(
    tasks=["Reacher", "HalfCheetah", "Walker2d"], steps={"pixels": 40e6}, pixels=True
)

SUITES = {
    "atari": Suite(
        "ACKTR, A2C and TRPO on the paper's six Atari games, for the 10M steps of its curves.\n"
        "Its tables are at --steps=50e6. --tasks takes any games, 44 for those that the paper\n"
        "compares with Q-learning, or 57 for all.",
        [ATARI],
    ),
    "mujoco_state": Suite(
        "ACKTR, A2C and TRPO on the paper's eight MuJoCo tasks, from state, for 1M steps.\n"
        "Its table is at --steps=30e6.",
        [MUJOCO_STATE],
    ),
    "mujoco_pixels": Suite(
        "ACKTR, A2C and TRPO on Reacher, HalfCheetah and Walker2d, from pixels, for 40M steps.",
        [MUJOCO_PIXELS],
    ),
    "ablations": Suite(ablations.DESCRIPTION, ablations.STUDIES, algos=()),
}
