import pytest
from results.sample_logs import write_run

import acktr_tf
from acktr_tf.results.readers import published
from acktr_tf.results.reports.published_tables import is_on_par

BREAKOUT = "BreakoutNoFrameskip-v4"


def find_published_record(run, source, algo, metric):
    [record] = acktr_tf.compare(run)
    key = source, algo, metric
    [found] = [f for f in record["published"] if (f["source"], f["algo"], f["metric"]) == key]
    return found


def test_every_published_score_has_a_source_and_a_known_metric():
    published_scores = [
        entry for task in published.load_suites() for entry in published.load_scores(task)
    ]
    assert {entry.source for entry in published_scores} == set(published.load_sources())
    assert {entry.metric for entry in published_scores} | {"curve_point"} == set(published.METRICS)


def test_our_rule_for_on_a_par_gives_the_papers_36_of_44():
    games = list(filter(None, map(published.get_table4_scores, published.load_suites())))
    assert (sum(is_on_par(game["acktr"], game) for game in games), len(games)) == (36, 44)


def test_a_curve_is_read_at_the_runs_own_steps(tmp_path):
    run = write_run(tmp_path, [9] * 100, env=BREAKOUT, length=21_250)
    point = find_published_record(run, "baselines_atari10m", "a2c", "curve_point")
    assert (point["steps"], point["run_score"], point["differences"]) == (2_125_000, 9, [])
    assert point["score"] == pytest.approx((18.41 + 25.73) / 2)
    end = find_published_record(run, "baselines_atari10m", "a2c", "curve_end")
    assert (end["run_score"], end["differences"]) == (None, ["more steps than the run"])


def test_a_longer_run_is_truncated_to_the_published_steps_and_metric(tmp_path):
    run = write_run(tmp_path, range(400), env=BREAKOUT, length=50_000)
    assert (
        find_published_record(run, "baselines_atari10m", "acktr", "curve_end")["run_score"] == 149.5
    )
    assert (
        find_published_record(run, "baselines_atari10m", "acktr", "whole_run_mean")["run_score"]
        == 99.5
    )


def test_a_training_return_is_never_compared_with_a_test_score(tmp_path):
    dqn = find_published_record(
        write_run(tmp_path, [1] * 100, env=BREAKOUT, length=500_000),
        *("dqn_family", "dqn", "eval_noop_mean"),
    )
    assert (dqn["score"], dqn["run_score"]) == (385.5, None)
    assert dqn["differences"] == ["a test score, and the run has no evaluations"]


@pytest.mark.parametrize(
    ("settings", "difference"),
    [
        ({"env": "ALE/Breakout-v5"}, "not the published protocol"),
        ({"env": "Hopper-v5"}, "version is v4, and the run's is v5"),
        ({"env": "Hopper-v4", "env_kwargs": {"healthy_reward": 9}}, "env_kwargs"),
        ({"env": "Hopper-v4", "wrappers": ["my:Wrapper"], "frame_stack": 1}, "wrappers"),
    ],
)
def test_another_environment_is_named(tmp_path, settings, difference):
    run = write_run(tmp_path, [1] * 100, length=100_000, **settings)
    [found] = find_published_record(run, "cleanrl", "ppo", "last100_mean")["differences"]
    assert difference in found


def test_a_pixel_run_is_compared_with_no_state_score(tmp_path):
    write_run(tmp_path / "pixels", range(200), env="Reacher-v5", pixels=True, algo="a2c")
    write_run(tmp_path / "state", range(200), env="Reacher-v5")
    pixels, state = acktr_tf.compare(tmp_path)
    assert (pixels["published"], pixels["threshold"]) == ([], None)
    assert pixels["method"]["sample_efficiency"] is None
    assert state["published"]
