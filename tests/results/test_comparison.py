"""Which runs `compare` finds, and what it says of each."""

import pytest
from results.sample_logs import write_file, write_monitor, write_run

import acktr_tf
from acktr_tf.errors import UsageError

PROGRESS_FILES = {
    "baselines": "eprewmean,misc/total_timesteps,misc/time_elapsed\nnan,1,1\n4.5,900,2\n",
    "baselines_trpo": "EpRewMean,TimestepsSoFar,TimeElapsed\n4.5,900,2\n",
    "stable_baselines": "ep_reward_mean,total_timesteps,time_elapsed\n4.5,900,2\n",
    "sb3_ending_in_a_test": (
        "rollout/ep_rew_mean,time/total_timesteps,time/time_elapsed,eval/mean_reward\n"
        "4.5,800,2,\n,900,,77\n"
    ),
}


def get_totals(record):
    return record["episodes"], record["steps"], record["last100_mean"]


def test_our_run_has_the_documented_fields(tmp_path):
    [record] = acktr_tf.compare(write_run(tmp_path / "run", range(205), algo="a2c", seed=4))
    assert get_totals(record) == (205, 2050, 154.5)
    assert (record["path"], record["task"]) == (str(tmp_path / "run"), "Hopper-v5")
    assert (record["algo"], record["seed"], record["top10_mean"]) == ("a2c", 4, 199.5)
    assert record["trained_steps"] == 2100
    assert record["steps_per_second"] == pytest.approx(1000)
    assert record["notes"] == []


@pytest.mark.parametrize("program", PROGRESS_FILES)
def test_a_progress_file_gives_its_last_values(tmp_path, program):
    write_file(tmp_path / "progress.csv", PROGRESS_FILES[program])
    renamed = write_file(tmp_path / "copy.csv", PROGRESS_FILES[program])
    for record in acktr_tf.compare(tmp_path, renamed):
        assert get_totals(record) == (None, 900, 4.5)
        assert (record["seconds"], record["top10_mean"], record["task"]) == (2, None, None)


def test_progress_in_json_and_without_steps(tmp_path):
    write_file(
        tmp_path / "progress.json", '{"mean 100 episode reward": 3.5, "num episodes": 120.0}'
    )
    assert get_totals(acktr_tf.compare(tmp_path)[0]) == (120, None, 3.5)


def test_monitor_files_take_precedence_over_another_programs_progress_and_config(tmp_path):
    write_file(tmp_path / "progress.csv", PROGRESS_FILES["baselines"])
    write_file(tmp_path / "config.json", '{"algo": "ppo"}')
    write_monitor(tmp_path / "0.0.monitor.csv", [1, 3])
    [record] = acktr_tf.compare(tmp_path)
    assert (get_totals(record), record["algo"]) == ((2, 20, 2), None)


def test_named_files_are_pooled_only_if_they_are_numbered_workers(tmp_path):
    names = ["0.monitor.csv", "1.monitor.csv", "ppo.monitor.csv", "a2c.monitor.csv"]
    records = acktr_tf.compare([write_monitor(tmp_path / name, [1]) for name in names])
    assert sorted(record["episodes"] for record in records) == [1, 1, 2]


def test_a_run_named_twice_counts_once(tmp_path):
    run = write_run(tmp_path / "run", [1])
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(acktr_tf.compare(run, tmp_path)) == 1


def test_frames_divide_only_other_programs_atari_lengths(tmp_path):
    write_monitor(tmp_path / "a/monitor.csv", [1], length=400, env="PongNoFrameskip-v4")
    write_monitor(tmp_path / "b/monitor.csv", [1], length=400, env="PongNoFrameskip-v4")
    write_monitor(tmp_path / "c/monitor.csv", [1], length=400, env="Hopper-v4")
    write_run(tmp_path / "d", [1], length=400, env="PongNoFrameskip-v4")

    def get_steps(frames):
        return [record["steps"] for record in acktr_tf.compare(tmp_path, frames=frames)]

    assert get_steps(True) == [100, 100, 400, 400]
    assert get_steps(tmp_path / "b") == [400, 100, 400, 400]
    assert "--frames" in acktr_tf.compare(tmp_path / "a")[0]["notes"][0]


def test_a_log_that_starts_trained_gets_a_note(tmp_path):
    write_monitor(tmp_path / "monitor.csv", [300] * 20, env="BreakoutNoFrameskip-v4")
    assert any("evaluates or continues" in note for note in acktr_tf.compare(tmp_path)[0]["notes"])


def test_human_level_and_the_normalised_score(tmp_path):
    run = write_run(tmp_path, [1.7] * 100 + [59.3] * 100, env="BreakoutNoFrameskip-v4")
    [record] = acktr_tf.compare(run)
    assert record["human_normalised"] == pytest.approx(2)
    assert (record["threshold"], record["threshold_source"]) == (30.5, "human level")
    assert record["episodes_to_threshold"] in (150, 151)  # 150 is a tie, which rounding decides.


@pytest.mark.parametrize(
    ("env", "requested", "expected"),
    [
        ("CartPole-v0", None, 195),
        ("Hopper-v2", None, 3800),
        ("Walker2d-v5", None, None),
        ("Hopper-v5", 0, 0),
        ("Hopper-v5", {"hopper": 12}, 12),
    ],
)
def test_the_threshold_is_the_users_or_gymnasiums(tmp_path, env, requested, expected):
    [record] = acktr_tf.compare(write_run(tmp_path, [1], env=env), threshold=requested)
    assert record["threshold"] == expected


def test_task_names_only_the_logs_that_name_none(tmp_path):
    write_file(tmp_path / "a/progress.csv", PROGRESS_FILES["baselines"])
    write_monitor(tmp_path / "b/monitor.csv", [1])
    records = acktr_tf.compare(tmp_path, task="Ant-v4")
    assert [record["task"] for record in records] == ["Ant-v4", "Hopper-v5"]


def test_a_newer_format_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="Upgrade"):
        acktr_tf.compare(write_run(tmp_path, [1], format_version=3))
