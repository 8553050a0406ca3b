"""A table of a curvature's blocks."""

import math

import tensorflow as tf
from tabulate import tabulate

from acktr_tf.kfac.curvature import Curvature


def format_summary(curvature: Curvature) -> str:
    """Returns a row for each block: its weights, its type, and the size of its stored state."""
    rows, total_bytes = [], 0
    for block in curvature.blocks:
        byte_count = sum(
            math.prod(x.shape) * tf.as_dtype(x.dtype).size for x in block.state.values()
        )
        total_bytes += byte_count
        layer_path = block.variables[0].path.rpartition("/")[0]
        weight_names = ", ".join(variable.name for variable in block.variables)
        rows.append([layer_path, weight_names, block.describe_structure(), byte_count])
    rows.append(["Total", "", "", total_bytes])
    return tabulate(rows, ["Layer", "Weights", "Block", "Memory (bytes)"], intfmt=",")
