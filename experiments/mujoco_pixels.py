"""`python -m experiments.mujoco_pixels` is `acktr suite mujoco_pixels`."""

import sys
from collections.abc import Sequence

from acktr_tf.cli.suite import run_suite


def main(argv: Sequence[str] | None = None) -> None:
    run_suite("mujoco_pixels", sys.argv[1:] if argv is None else argv)


if __name__ == "__main__":
    main()
