"""Logs that were appended to after training resumed."""

import numpy as np
import pytest
from results.sample_logs import write_file, write_monitor

import acktr_tf
from acktr_tf.errors import UsageError
from acktr_tf.results.readers.monitor import read_monitors
from acktr_tf.results.readers.progress import read_progress

PROGRESS = "total_timesteps,time_elapsed,eprewmean\n100,1,1\n200,2,2\n300,3,3\n400,4,4\n"


def append_text(path, text):
    return write_file(path, path.read_text() + text)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("", 450),
        ("r,l,t\n", 450),
        ('#{"t_start": 1000}\nr,l,t\n', 450),
        ('#{"t_start": 10}\nr,l,t\n', 450),
        ('#{"t_start": 2000}\nr,l,t\n', 1150),
        ('20,2# {"t_start": 2000}\nr,l,t\n', 1150),
    ],
)
@pytest.mark.parametrize("worker_count", [1, 3])
def test_appended_episodes_follow_the_earlier_ones(tmp_path, header, seconds, worker_count):
    rows = "".join(f"500,500,{second}\n" for second in range(1, 151))
    for worker in range(worker_count):
        returns = [20] * (300 - 140 * worker)
        path = write_monitor(tmp_path / f"{worker}.monitor.csv", returns, start=1000)
        append_text(path, header + rows)
    history = read_monitors(sorted(tmp_path.iterdir())).history
    assert history.returns.tolist() == sorted(history.returns)
    [record] = acktr_tf.compare(tmp_path)
    assert (record["last100_mean"], record["seconds"]) == (500, seconds)
    assert "read as one resumed run" in record["notes"][0]


def test_each_of_several_resumes_continues_the_clock(tmp_path):
    path = write_monitor(tmp_path / "monitor.csv", range(5), times=[5, 6, 1, 4, 2])
    append_text(path, "t;r;l\n1,5;5;10\n")
    monitor = read_monitors([path])
    assert monitor.history.returns.tolist() == [0, 1, 2, 3, 4, 5]
    assert monitor.history.seconds.tolist() == [5, 6, 7, 10, 12, 13.5]
    assert "restarts at line 5" in monitor.notes[0]


def test_a_json_monitor_may_repeat_its_header(tmp_path):
    session = '{"t_start": %d}\n{"r": %d, "l": 1, "t": %d}\n'
    path = write_file(tmp_path / "monitor.json", session % (10, 1, 9) + session % (30, 2, 1))
    history = read_monitors([path]).history
    assert (history.returns.tolist(), history.seconds.tolist()) == ([1, 2], [9, 21])


def test_a_clock_adjustment_is_not_a_resume(tmp_path):
    monitor = read_monitors([write_monitor(tmp_path / "m.csv", range(3), times=[100, 99, 101])])
    assert monitor.history.returns.tolist() == [0, 1, 2]
    assert (monitor.history.seconds[-1], monitor.notes) == (101, [])


def test_shuffled_rows_are_sorted_by_time(tmp_path):
    times = np.random.default_rng(0).permutation(200)
    monitor = read_monitors([write_monitor(tmp_path / "monitor.csv", times, times=times)])
    assert monitor.history.returns.tolist() == list(range(200))
    assert "sorted by t" in monitor.notes[0]


def test_an_appended_run_of_another_environment_is_rejected(tmp_path):
    path = write_monitor(tmp_path / "monitor.csv", [1])
    append_text(path, '#{"t_start": 1800000000, "env_id": "Ant-v5"}\nr,l,t\n1,1,1\n')
    with pytest.raises(UsageError, match="not one run"):
        read_monitors([path])


@pytest.mark.parametrize(
    ("appended", "expected_scores"),
    [
        ("100,1,8\n200,2,9\n", [1, 2, 3, 4, 8, 9]),
        ("500,1,8\n600,2,9\n", [1, 2, 3, 4, 8, 9]),
        ("eprewmean,time_elapsed,total_timesteps\n8,1,100\n9,2,200\n", [1, 2, 3, 4, 8, 9]),
        ("300,1,8\n400,2,9\n", [1, 2, 8, 9]),
    ],
    ids=["all_restart", "clock_restarts", "reordered_header", "earlier_checkpoint"],
)
def test_progress_counters_accumulate_across_a_resume(tmp_path, appended, expected_scores):
    progress = read_progress(write_file(tmp_path / "progress.csv", PROGRESS + appended))
    assert progress.history.scores.tolist() == expected_scores
    assert progress.history.steps[-1] == 100 * len(expected_scores)
    assert progress.steps_per_second == 100
    assert "read as one resumed run" in progress.notes[0]
