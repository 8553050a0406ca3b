"""`python -m experiments.mujoco_state` is `acktr suite mujoco_state`."""

import sys
from collections.abc import Sequence

from acktr_tf.cli.suite import run_suite


def main(argv: Sequence[str] | None = None) -> None:
    run_suite("mujoco_state", sys.argv[1:] if argv is None else argv)


if __name__ == "__main__":
    main()
