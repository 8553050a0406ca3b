import dataclasses

import numpy as np
import pytest
from results.sample_logs import write_monitor, write_run

import acktr_tf
from acktr_tf.results.analysis.task_comparison import compare_by_task
from acktr_tf.results.comparison import read_comparison
from acktr_tf.results.reports.metric_tables import build_efficiency_table


def get_groups(*paths, **options):
    return {r["method"]["label"]: r["method"] for r in acktr_tf.compare(*paths, **options)}


def count_seeds(*paths):
    return {label: group["seeds"] for label, group in get_groups(*paths).items()}


def test_seeds_are_pooled_into_an_interquartile_mean(tmp_path):
    for seed, score in enumerate([0, 10, 20, 1000]):
        write_run(tmp_path / f"try{seed}", [score] * 5, seed=seed, versions={"numpy": seed})
    group = get_groups(tmp_path)["acktr"]
    assert (group["seeds"], group["last100_iqm"]) == (4, 15)
    assert group["last100_interval"][0] < 15 < group["last100_interval"][1]


def test_variants_are_never_pooled_and_their_labels_say_why(tmp_path):
    write_run(tmp_path / "a", [1], seed=0)
    write_run(tmp_path / "b", [1], seed=1, learning_rate=0.07)
    write_run(tmp_path / "c", [1], seed=2, algo="a2c")
    expected = {"acktr (learning_rate=0.25)": 1, "acktr (learning_rate=0.07)": 1, "a2c": 1}
    assert count_seeds(tmp_path) == expected


def test_a_seed_stored_without_a_later_setting_pools_with_those_that_have_its_old_value(tmp_path):
    write_run(tmp_path / "a", [1], seed=0)
    write_run(tmp_path / "b", [1], seed=1, bound_weight=0.0)
    write_run(tmp_path / "c", [1], seed=2, bound_weight=0.5)
    expected = {"acktr (bound_weight=0.0)": 2, "acktr (bound_weight=0.5)": 1}
    assert count_seeds(tmp_path) == expected


def test_a_preset_labels_the_settings_that_it_determines(tmp_path):
    write_run(tmp_path / "a", [1])
    write_run(tmp_path / "b", [1], preset="paper", learning_rate=0.03, num_envs=8)
    assert set(get_groups(tmp_path)) == {"acktr (tuned)", "acktr (paper)"}


@pytest.mark.parametrize(
    ("change", "default_label", "changed_label"),
    [
        ({"preset": "paper"}, "acktr (tuned)", "acktr (paper)"),
        ({"learning_rate": 0.07}, "acktr (learning_rate=0.25)", "acktr (learning_rate=0.07)"),
    ],
)
def test_a_method_has_one_label_on_every_task(tmp_path, change, default_label, changed_label):
    write_run(tmp_path / "a", [1])
    write_run(tmp_path / "b", [1], **change)
    write_run(tmp_path / "c", [1], env="Ant-v5")
    write_run(tmp_path / "d", [1], env="Swimmer-v5", **change)
    labels = [record["method"]["label"] for record in acktr_tf.compare(tmp_path)]
    assert labels == [default_label, changed_label, default_label, changed_label]


def test_presets_that_share_no_task_are_still_distinguished(tmp_path):
    write_run(tmp_path / "a", [1])
    write_run(tmp_path / "b", [1], env="Ant-v5", preset="paper")
    assert set(get_groups(tmp_path)) == {"acktr (tuned)", "acktr (paper)"}


def test_a_suites_directories_are_its_labels(tmp_path):
    for seed in range(2):
        write_run(tmp_path / f"Hopper/acktr/seed{seed}", [1], seed=seed)
        write_run(tmp_path / f"Hopper/small/seed{seed}", [1], seed=seed, num_envs=1)
    assert count_seeds(tmp_path) == {"acktr": 2, "small": 2}


def test_versions_of_a_task_are_distinguished(tmp_path):
    write_run(tmp_path / "a", [1])
    write_monitor(tmp_path / "ppo/monitor.csv", [1], env="Hopper-v2")
    assert set(get_groups(tmp_path)) == {"acktr (Hopper-v5)", "ppo (Hopper-v2)"}


def test_short_empty_and_repeated_seeds_do_not_count(tmp_path):
    write_run(tmp_path / "a", [10] * 100, seed=0)
    write_run(tmp_path / "b", [10] * 100, seed=0)
    write_run(tmp_path / "c", [0] * 30, seed=1, steps=1000)
    write_run(tmp_path / "d", [], seed=2, steps=1000)
    records = acktr_tf.compare(tmp_path)
    assert (records[0]["method"]["seeds"], records[0]["method"]["last100_iqm"]) == (1, 10)
    causes = ["repeats the seed", "shorter than the longest", "No episode has finished"]
    for record, cause in zip(records[1:], causes, strict=True):
        assert cause in " ".join(record["notes"])


def test_other_programs_runs_are_seeds_only_if_their_paths_say_so(tmp_path):
    for name in ("ppo/seed1", "ppo/seed2", "a2c_seed1", "a2c_seed2", "lr_1", "lr_2"):
        write_monitor(tmp_path / name / "monitor.csv", [1])
    assert count_seeds(tmp_path) == {"ppo": 2, "a2c": 2, "lr_1": 1, "lr_2": 1}


@pytest.mark.parametrize(
    ("threshold", "level", "episodes"), [(5, 5, (150, 450)), (50, 10, (200, 500))]
)
def test_sample_efficiency_is_the_ratio_of_the_sample_counts(tmp_path, threshold, level, episodes):
    write_run(tmp_path / "a2c", [0] * 400 + [10] * 200, algo="a2c", length=20)
    write_run(tmp_path / "acktr", [0] * 100 + [10] * 100 + [99] * 100)
    ratio = episodes[1] / episodes[0]
    assert get_groups(tmp_path, threshold=threshold)["a2c"]["sample_efficiency"] == {
        "reference": "acktr",
        "level": level,
        "episodes_ratio": ratio,
        "steps_ratio": 2 * ratio,
    }


def test_a_method_that_never_learns_has_no_efficiency(tmp_path):
    write_run(tmp_path / "a2c", [0] * 300, algo="a2c")
    write_run(tmp_path / "acktr", np.arange(300))
    assert get_groups(tmp_path)["a2c"]["sample_efficiency"] is None


@pytest.mark.parametrize("env", ["CartPole-v1", "NoThreshold-v0"])
@pytest.mark.parametrize("drift", [0, 15])
def test_the_only_method_that_learned_is_the_reference_and_failures_get_no_ratio(
    tmp_path, env, drift
):
    rng = np.random.default_rng(0)
    for algo, final in [("acktr", 20 + drift), ("a2c", 20 + drift), ("trpo", 600)]:
        returns = np.linspace(20, final, 1000) + rng.normal(0, 10, 1000)
        write_run(tmp_path / algo, returns, algo=algo, env=env)
    rows = build_efficiency_table(read_comparison([tmp_path]).task_comparisons).rows
    assert {row["Method"]: row["Remark"] for row in rows} == {
        "acktr": "no significant improvement",
        "a2c": "no significant improvement",
        "trpo": "reference",
    }
    assert [group["sample_efficiency"] for group in get_groups(tmp_path).values()] == [None] * 3


def test_noise_alone_gives_no_ratio(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(20):
        write_run(tmp_path / str(index), rng.exponential(20, 1000), learning_rate=index)
    assert [group["sample_efficiency"] for group in get_groups(tmp_path).values()] == [None] * 20


def test_one_failed_seed_in_four_leaves_the_ratio_defined(tmp_path):
    write_run(tmp_path / "acktr", [0] * 100 + [10] * 300)
    for seed, final in enumerate([10, 10, 10, 0]):
        write_run(tmp_path / f"a2c{seed}", [0] * 300 + [final] * 100, algo="a2c", seed=seed)
    assert get_groups(tmp_path)["a2c"]["sample_efficiency"]["steps_ratio"] == 2


@pytest.mark.parametrize("key", ["env_kwargs", "env_fingerprint"])
def test_ratios_are_computed_only_within_one_environment(tmp_path, key):
    for index, (algo, gravity) in enumerate([("acktr", 1), ("a2c", 30), ("trpo", 1)]):
        settings = {key: {"g": gravity} if key == "env_kwargs" else str(gravity)}
        write_run(tmp_path / str(index), range(300), algo=algo, **settings)
    _, a2c, trpo = acktr_tf.compare(tmp_path)
    assert a2c["method"]["sample_efficiency"] is None
    assert trpo["method"]["sample_efficiency"]["steps_ratio"] == 1
    assert key in a2c["method"]["label"]
    assert "only within one environment" in a2c["notes"][0]


def test_function_environments_are_pooled_only_with_equal_fingerprints(tmp_path):
    configs = [{"env_fingerprint": value} for value in ("aa", "aa", "bb", None)] + [{}]
    for seed, config in enumerate(configs):
        write_run(tmp_path / str(seed), [1], env="function <lambda>", seed=seed, **config)
    assert count_seeds(tmp_path) == {
        "acktr (env_fingerprint=aa)": 2,
        "acktr (env_fingerprint=bb)": 1,
        f"acktr ({tmp_path / '3'})": 1,
        f"acktr ({tmp_path / '4'})": 1,
    }
    notes = [" ".join(record["notes"]) for record in acktr_tf.compare(tmp_path)]
    assert ["no env_fingerprint" in text for text in notes] == [False] * 3 + [True] * 2


def test_a_newer_format_pools_with_an_older_one_that_also_stores_unused_settings(tmp_path):
    write_run(tmp_path / "0", [1], seed=0, cg_iterations=10)
    write_run(tmp_path / "1", [1], seed=1, cg_iterations=10, learning_rate=0.07)
    write_run(tmp_path / "2", [1], seed=2, env_fingerprint=None)
    *old_runs, new_run = read_comparison([tmp_path]).runs
    version = {"format_version": new_run.config["format_version"] + 1}
    new_run = dataclasses.replace(new_run, config=new_run.config | version)
    [comparison] = compare_by_task([*old_runs, new_run])
    assert {group.label: len(group.seeds) for group in comparison.groups} == {
        "acktr (learning_rate=0.25)": 2,
        "acktr (learning_rate=0.07)": 1,
    }


def test_a_method_with_too_many_failed_seeds_shows_how_many_learned(tmp_path):
    write_run(tmp_path / "a2c", [0] * 300, algo="a2c")
    for seed, final in enumerate([10, 0, 0]):
        write_run(tmp_path / f"acktr{seed}", [0] * 200 + [final] * 100, seed=seed)
    acktr, _ = build_efficiency_table(read_comparison([tmp_path]).task_comparisons).rows
    assert (acktr["Remark"], acktr["Steps / reference"]) == ("only 1 of 3 seeds learned", None)
