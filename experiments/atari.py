"""`python -m experiments.atari` is `acktr suite atari`."""

import sys
from collections.abc import Sequence

from acktr_tf.cli.suite import run_suite


def main(argv: Sequence[str] | None = None) -> None:
    run_suite("atari", sys.argv[1:] if argv is None else argv)


if __name__ == "__main__":
    main()
