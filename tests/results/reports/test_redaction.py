"""The values of `env_kwargs` reach no output unless `include_env_kwargs` is set."""

import base64
import re

import pytest
from results.sample_logs import write_run

import acktr_tf
from acktr_tf.cli.command import run_command
from acktr_tf.cli.main import main
from acktr_tf.results.suite_report import write_suite_report
from experiments import collect


@pytest.fixture
def runs_directory(tmp_path):
    for seed, key in enumerate(["SECRET1", "SECRET1", "SECRET2"]):
        env_kwargs = {"auth": {"key": key}}
        write_run(tmp_path / f"runs/Hopper/acktr/seed{seed}", [1], seed=seed, env_kwargs=env_kwargs)
    return tmp_path / "runs"


def test_variants_have_distinct_labels_without_their_values(runs_directory):
    labels = [record["method"]["label"] for record in acktr_tf.compare(runs_directory)]
    assert labels == [f"acktr (env_kwargs={{'auth': '#{index}'}})" for index in (1, 1, 2)]


@pytest.mark.parametrize("include", [False, True])
def test_values_reach_the_outputs_only_on_request(runs_directory, tmp_path, capsys, include):
    flag, plot = f"--include_env_kwargs={include}", tmp_path / "plot.svg"
    main(["compare", str(runs_directory), f"--plot={plot}", flag])
    arguments = [str(runs_directory), f"--results={tmp_path}", "--suite=s", "--commit=c", flag]
    command = """--command=acktr train --env_kwargs '{"auth": {"key": "SECRET1"}}' --seed=1"""
    run_command("", collect.define_flags, collect.run, [*arguments, command])
    paths = write_suite_report(runs_directory, include_env_kwargs=include)[:3]
    texts = [path.read_text(encoding="utf-8") for path in [*paths, plot, tmp_path / "s.jsonl"]]
    assert "--seed=1" in texts[-1]
    [embedded_plot] = re.findall(r'base64,([^"]+)', texts[0])
    texts += [base64.b64decode(embedded_plot).decode(), "".join(capsys.readouterr())]
    assert ["SECRET" in text for text in texts] == [include] * 7


def test_four_frames_are_ataris_default_and_no_modification(tmp_path):
    for seed, settings in enumerate([{}, {"frame_stack": 4}, {"frame_stack": 1}]):
        write_run(
            tmp_path / str(seed),
            [1],
            env="PongNoFrameskip-v4",
            family="atari",
            seed=seed,
            **settings,
        )
    labels = [record["method"]["label"] for record in acktr_tf.compare(tmp_path)]
    assert labels == ["acktr", "acktr", "acktr (frame_stack=1)"]


def test_wrappers_and_warm_starts_make_methods_without_revealing_their_values(tmp_path):
    variants = [
        {},
        dict(wrappers=[], frame_stack=1, init_from=None, info_keys=["x"], eval_interval=5),
        dict(frame_stack=4),
        *(dict(wrappers=["a:B", {"c:D": {"key": f"SECRET{index}"}}]) for index in range(2)),
        *(dict(init_from=f"/SECRET/base/seed{seed}") for seed in range(2)),
    ]
    for seed, settings in enumerate(variants):
        write_run(tmp_path / f"runs/{seed}", [1] * 100, length=10_000, seed=seed, **settings)
    records = acktr_tf.compare(tmp_path)
    assert [record["method"]["label"] for record in records] == [
        *["acktr"] * 2,
        "acktr (frame_stack=4)",
        *(f"acktr (wrappers=['a:B', {{'c:D': {{'key': '#{index}'}}}}])" for index in (1, 2)),
        *["acktr (init_from=#1)"] * 2,
    ]
    assert {entry["run_score"] for entry in records[-1]["published"]} == {None}
    command = (
        """--command=x --init_from /SECRET --wrappers='[{"c:D": {"key": "SECRET"}}]' --seed=1"""
    )
    arguments = [str(tmp_path), f"--results={tmp_path}", "--suite=s", "--commit=c", command]
    run_command("", collect.define_flags, collect.run, arguments)
    assert "SECRET" not in str(records) + (tmp_path / "s.jsonl").read_text()
