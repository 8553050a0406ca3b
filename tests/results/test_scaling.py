"""The work of a comparison is linear in the number of runs."""

import cProfile
import pstats

import pytest
from results.sample_logs import write_run

from acktr_tf.cli.main import main

VARIATIONS = {
    "seeds": lambda index: {"seed": index},
    "methods": lambda index: {"learning_rate": index},
    "tasks": lambda index: {"env": f"Task{index}-v0"},
}


@pytest.mark.parametrize("variation", VARIATIONS)
@pytest.mark.parametrize("flag", ["--json", "--nojson"])
def test_the_call_count_is_linear_in_the_run_count(tmp_path, variation, flag):
    def count_calls(run_count):
        directory = tmp_path / str(run_count)
        for index in range(run_count):
            write_run(directory / str(index), [1], **VARIATIONS[variation](index))
        main(["compare", str(directory), flag])  # Fills the caches.
        with cProfile.Profile() as profile:
            main(["compare", str(directory), flag])
        return pstats.Stats(profile).total_calls

    small, medium, large = map(count_calls, (10, 20, 40))
    assert large - medium == pytest.approx(2 * (medium - small), rel=0.02)
