import pytest

from acktr_tf.errors import UsageError
from experiments.benchmarks import scaling


def test_core_counts_double_up_to_those_available():
    assert scaling.list_core_counts([], 1) == [1]
    assert scaling.list_core_counts([], 12) == [1, 2, 4, 8, 12]
    assert scaling.list_core_counts(["4", " 3"], 12) == [3, 4]
    with pytest.raises(UsageError, match="from 1 to 2, not 1,3"):
        scaling.list_core_counts(["1", "3"], 2)


def test_the_sleeping_environment_is_compared_with_free_running_processes(monkeypatch):
    def run_worker_process(command, timeout):
        if "env_only" in command[2]:
            return {"steps": 8000, "seconds": 1, "phases": {}}, 0
        phases = {"acting": 0.1, "exchange": 0.04, "update": 0.06}
        return {"steps": 6400, "seconds": 1, "phases": phases, "num_envs": 32, "workers": 16}, 0

    monkeypatch.setattr(scaling, "run_worker_process", run_worker_process)
    free, training = map(scaling.format_row, scaling.measure_task("sleeping", [1], "paper", 1))
    assert (free["Ratio"], training["Ratio"], training["Cores"]) == ("1.00", "0.80", "16")
    assert (training["Acting (µs)"], training["Serial (µs)"]) == ("500", "1,000")
