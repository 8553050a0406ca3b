"""Usage: python -m experiments.preset_table

Writes docs/presets.md from the presets in the code.
"""

import itertools
from pathlib import Path

from acktr_tf.config import FIELDS, PRESETS
from acktr_tf.presets import (
    ENV_TYPES,
    TUNED_RECURRENT,
    Settings,
    get_action_settings,
    resolve_config,
)
from acktr_tf.results.reports.table import format_rows

PATH = Path(__file__).parents[1] / "docs" / "presets.md"
_INTRODUCTION = """# Presets

The value of every setting, by algorithm, environment type and preset. `atari` is an Atari game,
`pixels` any other environment with an image, and `state` the rest. An empty cell means that the
setting does not apply, and `train` rejects it. `npg` has `trpo`'s values.

`tuned` ACKTR from state also depends on the number of components of the action, n. The table is for
n ≤ 2. From 3 to 6, `entropy_weight` is 0.08 n/6. Above 6, the values are {large_action_settings}.
A recurrent policy has, for any n, {recurrent_settings}.

`python -m experiments.preset_table` generates this page.
"""


def format_page() -> str:
    rows = []
    for algo in ("acktr", "a2c", "trpo"):
        columns = {
            f"{env_type}, {preset}": resolve_config(
                env_type, dict(algo=algo, preset=preset, seed=0, steps=1)
            ).settings
            for env_type, preset in itertools.product(ENV_TYPES, PRESETS)
        }
        rows += [
            {"Algorithm": algo, "Setting": name}
            | {title: str(settings.get(name, " ")) for title, settings in columns.items()}
            for name in FIELDS
            if name not in ("algo", "preset", "seed", "steps", "schedule_steps", "eval_interval")
            and any(name in settings for settings in columns.values())
        ]
    introduction = _INTRODUCTION.format(
        large_action_settings=_format_settings(get_action_settings(7)),
        recurrent_settings=_format_settings(TUNED_RECURRENT),
    )
    return f"{introduction}\n{format_rows(rows, 'pipe')}\n"


def _format_settings(settings: Settings) -> str:
    return ", ".join(f"`{name}={value}`" for name, value in settings.items())


if __name__ == "__main__":
    PATH.write_text(format_page(), encoding="utf-8")
