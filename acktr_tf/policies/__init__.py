"""Networks, distributions and normalisers: all that an export needs."""

from acktr_tf import backend  # noqa: F401
