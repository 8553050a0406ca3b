"""ACKTR, A2C, TRPO and NPG. Each turns a rollout into an update."""

from acktr_tf import backend  # noqa: F401
