import pytest
from results.sample_logs import write_file, write_monitor

from acktr_tf.errors import UsageError
from acktr_tf.results.readers.monitor import read_monitors


def test_workers_are_pooled_in_the_order_of_start_plus_time(tmp_path):
    late = write_monitor(tmp_path / "0.monitor.csv", [2, 4], times=[1, 3], start=1010)
    early = write_monitor(tmp_path / "1.monitor.csv", [1, 3], times=[5, 12], start=1000)
    monitor = read_monitors([late, early, write_file(tmp_path / "2.monitor.csv", "")])
    assert monitor.history.returns.tolist() == [1, 2, 3, 4]
    assert monitor.history.seconds.tolist() == [5, 11, 12, 13]
    assert not monitor.notes


def test_far_apart_starts_are_pooled_with_a_note_that_names_the_latest_run(tmp_path):
    starts = [1.7e9, 1.7e9 + 2, 1.6e9]
    paths = [write_monitor(tmp_path / f"{i}.monitor.csv", [i], start=starts[i]) for i in range(3)]
    monitor = read_monitors(paths)
    assert monitor.history.returns.tolist() == [2, 0, 1]
    assert "2 separate runs" in monitor.notes[0]
    assert monitor.notes[0].endswith("only 0.monitor.csv, 1.monitor.csv.")


def test_the_id_none_is_no_task(tmp_path):
    assert read_monitors([write_monitor(tmp_path / "monitor.csv", [1], env="None")]).env is None


def test_files_of_different_tasks_are_not_pooled(tmp_path):
    paths = [write_monitor(tmp_path / f"{env}.monitor.csv", [1], env=env) for env in "AB"]
    with pytest.raises(UsageError, match="not one run"):
        read_monitors(paths)


def test_a_start_is_needed_only_for_pooling(tmp_path):
    without_start = write_file(tmp_path / "0.monitor.csv", "r,l,t\n7,2,3\n")
    assert read_monitors([without_start]).history.returns.tolist() == [7]
    with pytest.raises(UsageError, match=r"0.monitor.csv has no t_start"):
        read_monitors([without_start, write_monitor(tmp_path / "1.monitor.csv", [1])])
