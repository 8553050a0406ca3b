"""Test scores, success rates and info values, from the logs to the tables."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from results.sample_logs import write_evaluations, write_file, write_monitor, write_run

import acktr_tf
from acktr_tf.cli.main import main
from acktr_tf.errors import UsageError
from acktr_tf.results.readers import log_file


def find_published_record(record, source, algo):
    return next(p for p in record["published"] if (p["source"], p["algo"]) == (source, algo))


def test_our_evaluations_stay_apart_from_the_training_scores(tmp_path):
    write_run(tmp_path, [1] * 100)
    extras = {"success_rate": [0, 1, 0.5], "info/X_pos": [1, "", 3], "info/y": [1, 2, ""]}
    write_evaluations(tmp_path, [5, 9, 7], **extras)
    [record] = acktr_tf.compare(tmp_path, threshold=8)
    assert (record["last100_mean"], record["success_rate"], record["notes"]) == (1, None, [])
    assert record["evaluation"] == dict(
        count=3,
        greedy=True,
        steps=300,
        final_mean=7,
        best_mean=9,
        steps_to_threshold=200,
        success_rate=0.5,
        info={"X_pos": 3},
    )


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffMean_Return;Total_Timesteps;Greedy;Success Rate\r\n"
        "1,5;100;TRUE;0\r\n2,5;200;TRUE;0,5",
        "total_timesteps,mean_return,greedy,success_rate\n200,2.5,1,0.5\n,,,\n100,1.5,1,0\n",
        "total_timesteps,mean_return,greedy\n50,99,0\n100,1.5,1\n200,99,1\n"
        "total_timesteps,mean_return,greedy,success_rate\n200,2.5,1,0.5\n300,9",
    ],
    ids=["spreadsheet", "sorted", "resumed"],
)
def test_evaluations_read_the_same_however_they_were_saved(tmp_path, text):
    [record] = acktr_tf.compare(write_file(tmp_path / "Evaluations.CSV", text))
    expected = dict(count=2, steps=200, final_mean=2.5, best_mean=2.5, success_rate=0.5)
    assert record["evaluation"] | expected | {"greedy": True} == record["evaluation"]


@given(st.integers(1, 5), st.integers(1, 4), st.booleans())
def test_an_sb3_archive_gives_the_means_of_its_episodes(tmp_path_factory, count, episodes, nested):
    returns = np.random.default_rng(count).normal(size=(count, episodes))
    path = tmp_path_factory.mktemp("sb3") / "evaluations.npz"
    results = returns[..., None] if nested else returns  # stable-baselines 2 has one more axis.
    np.savez(path, timesteps=np.arange(1, count + 1) * 50, results=results, successes=returns > 0)
    [record] = acktr_tf.compare(path.parent)
    assert (record["last100_mean"], record["episodes"]) == (None, None)
    assert (record["trained_steps"], record["evaluation"]["greedy"]) == (50 * count, None)
    assert record["evaluation"]["best_mean"] == pytest.approx(max(map(sum, returns)) / episodes)
    assert record["evaluation"]["success_rate"] == sum(returns[-1] > 0) / episodes


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (dict(timesteps=[1], results=np.array([[1]], object)), "allow_pickle"),
        (dict(timesteps=[1]), "results is not a file"),
        (dict(timesteps=[1, 2], results=[[1]]), "differ in length"),
        (dict(timesteps=[1], results=np.zeros((1, 1000))), "exceed"),
        (None, "not a zip file"),
    ],
)
def test_an_invalid_archive_is_named_and_hides_no_other_log(tmp_path, monkeypatch, arrays, cause):
    monkeypatch.setattr(log_file, "MAX_BYTES", 5000)
    path = write_file(tmp_path / "evaluations.npz", "")
    if arrays:
        np.savez_compressed(path, **arrays)
    with pytest.raises(UsageError, match=cause):
        acktr_tf.compare(path)
    write_monitor(tmp_path / "0.monitor.csv", [4])
    [record] = acktr_tf.compare(tmp_path)
    assert (record["last100_mean"], record["evaluation"]) == (4, None)
    assert cause in record["notes"][0]


def test_info_columns_are_averaged_over_the_last_100_episodes_of_all_workers(tmp_path):
    rows = [f'1,5,{t},{t % 4 == 0},{t if t % 2 else ""},"a, b"\n' for t in range(1, 151)]
    for worker in range(2):
        header = '#{"t_start": 1}\nr,l,t,is_success,distance,label\n'
        write_file(tmp_path / f"a/{worker}.monitor.csv", header + "".join(rows[worker::2]))
    progress = "time/total_timesteps,rollout/ep_rew_mean,rollout/success_rate\n1,1,0.75\n2,,\n"
    write_file(tmp_path / "b/progress.csv", progress)
    from_monitors, from_progress = acktr_tf.compare(tmp_path)
    assert (from_monitors["success_rate"], from_monitors["info"]) == (0.25, {"distance": 100})
    assert from_progress["success_rate"] == 0.75


def test_text_among_the_numbers_of_an_info_column_gets_a_note(tmp_path):
    path = write_file(
        tmp_path / "monitor.csv", "r,l,t,x,name\n1,1,1,4,a\n1,1,2,\u22122,b\n1,1,3,4,5\n"
    )
    [record] = acktr_tf.compare(path)
    assert record["info"] == {"x": 4}
    [note] = [note for note in record["notes"] if "skipped" in note]
    assert "cells of x in monitor.csv" in note and "line 3" in note


def test_a_published_test_score_is_compared_with_the_evaluations_at_its_steps(tmp_path):
    write_run(tmp_path, [1] * 100, env="Hopper-v3", length=20_000)
    write_evaluations(tmp_path, [30, 20, 90, 80], interval=505_000, greedy=0)
    [record] = acktr_tf.compare(tmp_path)
    assert find_published_record(record, "td3_paper", "acktr")["run_score"] == 30
    final = find_published_record(record, "sb3_zoo", "ppo")
    assert final["run_score"] == 20
    assert final["differences"] == ["the test's actions are greedy, and the run's are sampled"]
    write_evaluations(tmp_path, [30, 20], interval=700_000)
    final = find_published_record(acktr_tf.compare(tmp_path)[0], "sb3_zoo", "ppo")
    assert final["differences"] == ["the run has no evaluation at these steps"]


def test_the_peak_over_seeds_is_that_of_their_mean_curve(tmp_path, capsys):
    for seed, returns in enumerate([[700, 100], [300, 500]]):
        run = write_run(tmp_path / str(seed), [1] * 100, length=10_000, seed=seed)
        write_evaluations(run, returns, interval=500_000, success_rate=[0, seed])
    main(["compare", str(tmp_path), "--threshold=400"])
    tables = capsys.readouterr().out
    assert re.search(r"2 of 2 +greedy +1,000,000 +300.0 +600.0 +400.0 +750,000 +50%", tables)
    assert re.search(r"TD3 paper +ACKTR .* 2,428.4 +500.0", tables)


def test_a_seed_that_stopped_at_its_target_is_finished_and_counts(tmp_path):
    for seed, (episode_count, test_return) in enumerate([(100, 9), (400, 1), (100, 1)]):
        settings = dict(seed=seed, steps=4000, stop_at_return=8)
        write_evaluations(
            write_run(tmp_path / str(seed), [1] * episode_count, **settings), [test_return]
        )
    stopped, _, interrupted = acktr_tf.compare(tmp_path)
    assert (stopped["notes"], stopped["method"]["final_test_iqm"]) == ([], 5)
    assert [note.split()[0] for note in interrupted["notes"]] == ["Unfinished:", "Excluded"]


def test_the_report_shows_the_comparable_scores_and_collapses_the_others(tmp_path):
    write_evaluations(write_run(tmp_path, [1] * 100, length=10_000), [7], interval=1_000_000)
    acktr_tf.compare(tmp_path, report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    visible = re.sub(r"<details>.*?</details>", "", page, flags=re.DOTALL)
    assert "RL Baselines3 Zoo" in visible and "sb3_zoo" not in page
    assert "more steps than the run" in page and "more steps than the run" not in visible


def test_an_evaluation_on_another_environment_is_not_comparable(tmp_path):
    write_run(tmp_path, [1] * 100, env="Hopper-v3", length=10_000, eval_env="Walker2d-v3")
    write_evaluations(tmp_path, [30], interval=1_000_000)
    final = find_published_record(acktr_tf.compare(tmp_path)[0], "sb3_zoo", "ppo")
    assert final["differences"] == ["the run is evaluated on another environment"]
