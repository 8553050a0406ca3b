"""Checks our preconditioned gradient against that of baselines 0.1.5's own K-FAC."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from absl import flags

from acktr_tf.cli.command import run_command
from acktr_tf.errors import AcktrError, UsageError
from acktr_tf.results.reports.table import format_rows
from experiments.benchmarks.installs import BASELINES, define_cache_flag, ensure_installed
from experiments.benchmarks.processes import build_worker_command, run_monitored

USAGE = f"""Usage: python -m experiments.benchmarks.agreement [flags]

{__doc__}
Eigenbasis damping must agree, and factored damping, as a control, must not."""

Arrays = dict[str, np.ndarray]
Errors = dict[str, float]


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("seed", 0, "Seeds the weights, batch and samples.", 0, flag_values=values)
    flags.DEFINE_float("damping", 0.01, "λ, on both sides.", 1e-6, flag_values=values)
    flags.DEFINE_float("tolerance", 1e-3, "Largest relative error.", 0, flag_values=values)
    flags.DEFINE_string("save", None, "A .npz file for the problem and baselines' result.", values)
    define_cache_flag(values)


def compute_baselines_directions(problem: Arrays, python: Path) -> Arrays:
    """Returns baselines' preconditioned gradient for `problem`, from the interpreter `python`."""
    with tempfile.TemporaryDirectory() as directory:
        problem_path, result = Path(directory, "problem.npz"), Path(directory, "directions.npz")
        np.savez(problem_path, allow_pickle=False, **problem)
        command = build_worker_command(python, "baselines_kfac", str(problem_path), str(result))
        run_monitored(command, Path(directory), result, timeout=300)
        with np.load(result) as directions:
            return dict(directions)


def compute_relative_errors(actual: Arrays, expected: Arrays) -> Errors:
    """Returns ‖actual − expected‖ / ‖expected‖ for each variable."""
    norm = np.linalg.norm
    return {
        name: float(norm(actual[name] - expected[name]) / norm(expected[name])) for name in expected
    }


def check_agreement(eigen: Errors, factored: Errors, tolerance: float) -> None:
    """Raises AcktrError unless all `eigen` errors, and not all `factored`, are in `tolerance`."""
    # Written so that NaN fails.
    mismatched = [name for name, error in eigen.items() if not error <= tolerance]
    if mismatched:
        raise AcktrError(f"{', '.join(mismatched)}: more than {tolerance:g} from baselines.")
    if not any(error > tolerance for error in factored.values()):
        raise AcktrError(
            f"Factored damping also agrees within {tolerance:g}, so the check shows nothing. "
            "Lower --tolerance."
        )


def run(values: flags.FlagValues, arguments: list[str]) -> None:
    if arguments:
        raise UsageError(f"Unexpected argument {arguments[0]!r}. --help lists the flags.")
    python = ensure_installed(BASELINES, Path(values.cache))
    # TensorFlow loads only now, so that --help and usage errors return immediately.
    from experiments.benchmarks.agreement_problem import (
        compute_preconditioned_gradient,
        make_problem,
    )

    problem = make_problem(values.seed, values.damping)
    expected = compute_baselines_directions(problem, python)
    if values.save:
        results = {f"expected/{name}": direction for name, direction in expected.items()}
        np.savez_compressed(values.save, allow_pickle=False, **problem, **results)
    eigen, factored = (
        compute_relative_errors(compute_preconditioned_gradient(problem, form), expected)
        for form in ("eigen", "factored")
    )
    rows = [
        {
            "Variable": name,
            "Relative error, eigen": f"{eigen[name]:.1e}",
            "Relative error, factored (control)": f"{factored[name]:.1e}",
        }
        for name in expected
    ]
    print(format_rows(rows))
    check_agreement(eigen, factored, values.tolerance)
    print(f"Eigenbasis damping agrees with baselines within {values.tolerance:g}.")


if __name__ == "__main__":
    run_command(USAGE, define_flags, run, sys.argv[1:])
