"""`python -m acktr_tf` is `acktr`."""

from acktr_tf.cli.main import main

main()
