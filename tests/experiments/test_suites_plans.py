"""What the scripts would run, and the requests that they reject. Nothing here trains."""

import collections
import shutil
from unittest import mock

import pytest
from helpers import TESTS

from acktr_tf import presets
from acktr_tf.cli import suite
from acktr_tf.cli.main import main
from acktr_tf.runs import checkpoints, run_directory
from acktr_tf.suites.ablations import STUDIES
from acktr_tf.suites.catalog import MUJOCO_STATE, SUITES
from acktr_tf.suites.plan import Request, plan_jobs
from acktr_tf.suites.status import read_status
from acktr_tf.training.request import resolve_request
from experiments import ablations, atari, mujoco_pixels, mujoco_state


def list_jobs(script, capsys, *flags):
    script.main(["--dry_run", *flags])
    return {name: " ".join(rest) for name, *rest in map(str.split, read_output_lines(capsys))}


def read_output_lines(capsys):
    return capsys.readouterr().out.splitlines()


def resolve_study_configs(tmp_path, name, task):
    (study,) = (study for study in STUDIES if study.name == name)
    jobs = plan_jobs([study], Request(out=tmp_path, tasks=[task], seeds=1))
    return {job.directory.parent.name: job.config for job in jobs}


def find_changed_settings(first, second):
    """Returns the settings that both configs use, with different values."""
    return {name for name, x in first.settings.items() if second.settings.get(name, x) != x}


@pytest.mark.parametrize(
    ("script", "tasks", "task", "steps", "batches"),
    [
        (atari, 6, "Qbert", "10,000,000", ["640", "80", "512"]),
        (mujoco_state, 8, "Swimmer", "1,000,000", ["2,500", "2,500", "25,000"]),
        (mujoco_pixels, 3, "Walker2d", "40,000,000", ["8,000"] * 3),
    ],
)
def test_the_defaults_are_the_papers(request, capsys, script, tasks, task, steps, batches):
    if script is mujoco_pixels:
        request.getfixturevalue("needs_gl")
    jobs = list_jobs(script, capsys)
    assert len(jobs) == tasks * 3 * 3
    for algo, batch in zip(["acktr", "a2c", "trpo"], batches, strict=True):
        assert jobs[f"{task}/{algo}/seed2"] == f"paper batch {batch} {steps} steps new"


def test_the_command_lists_the_suites_and_plans_what_a_script_does(capsys):
    main(["suite"])
    assert {line.split()[0] for line in read_output_lines(capsys) if line} >= set(SUITES)
    with pytest.raises(SystemExit, match="2"):
        main(["suite", "--out=runs"])
    assert "not a suite. Use atari, " in capsys.readouterr().err
    main(["suite", "MuJoCo-State", "--tasks=Hopper", "--dry_run"])
    lines = read_output_lines(capsys)
    mujoco_state.main(["--tasks=Hopper", "--dry_run"])
    assert len(lines) == 9 and lines == read_output_lines(capsys)


@pytest.mark.parametrize("count", [44, 57])
def test_a_number_selects_that_many_games(capsys, count):
    assert len(list_jobs(atari, capsys, f"--tasks={count}", "--algos=npg", "--seeds=1")) == count


def test_a_task_has_one_directory_however_it_is_typed(tmp_path, capsys):
    tasks = "--tasks=pong, PongNoFrameskip-v4,ALE/Pong-v5,space_invaders,"
    jobs = list_jobs(atari, capsys, tasks, "--algos=A2C", "--seeds=1", f"--out={tmp_path}/new")
    assert list(jobs) == [f"{task}/a2c/seed0" for task in ("Pong", "ALE_Pong-v5", "SpaceInvaders")]
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("preset", ["paper", "tuned"])
def test_every_ablation_resolves_and_only_those_of_speed_are_timed(tmp_path, preset):
    jobs = plan_jobs(STUDIES, Request(out=tmp_path, seeds=1, overrides={"preset": preset}))
    expected = {(study.name, task) for study in STUDIES for task in study.tasks}
    method_counts = collections.Counter(tuple(job.name.split("/")[:2]) for job in jobs)
    assert set(method_counts) == expected
    assert min(method_counts.values()) >= 2, "A study compares at least two methods on each task."
    assert {job.name.split("/")[0] for job in jobs if job.timed} == {"speed", "inverses"}
    distinct = {(job.directory.parents[1], *sorted(job.config.settings.items())) for job in jobs}
    assert len(distinct) == len(jobs)


@pytest.mark.parametrize("task", ["Breakout", "Hopper"])
def test_each_ablation_changes_what_it_names(tmp_path, task):
    methods = resolve_study_configs(tmp_path, "natural_gradient", task)
    both = methods.get("acktr_separate", methods["acktr"])
    assert (methods["a2c"].actor.optimizer, both.critic.optimizer) == ("rmsprop", "kfac")
    changed = find_changed_settings(both, methods["acktr_actor_only"])
    assert changed == {"critic_optimizer", "critic_learning_rate"}

    for name, config in resolve_study_configs(tmp_path, "eta_max", task).items():
        assert (name, config.kl_control.target_kl) == (f"acktr_eta{config.actor.learning_rate}", 0)
    for study in ("batch", "speed"):
        for name, config in resolve_study_configs(tmp_path, study, task).items():
            assert name == f"{config.run.algo}_batch{config.batch.size}"
    inverses = resolve_study_configs(tmp_path, "inverses", task).values()
    assert find_changed_settings(*inverses) == {"background_inverses"}

    kfac, *adams = resolve_study_configs(tmp_path, "adam", task).values()
    assert (kfac.run.preset, kfac.actor.optimizer) == ("tuned", "kfac")
    optimizers = {"optimizer", "learning_rate"}
    if kfac.critic:
        optimizers |= {"critic_optimizer", "critic_learning_rate"}
    assert [find_changed_settings(kfac, config) for config in adams] == [optimizers] * 4


def test_a_setting_that_a_method_does_not_use_is_reported_and_omitted(tmp_path, capsys):
    mujoco_state.main(["--dry_run", "--tasks=Hopper", "--seeds=1", "--damping=0.3"])
    assert "1 jobs ignore --damping" in capsys.readouterr().err
    request = Request(out=tmp_path, tasks=["Hopper"], seeds=1, overrides={"damping": 0.3})
    jobs = plan_jobs([MUJOCO_STATE], request)
    assert [job.config.run.algo for job in jobs if "damping" not in job.arguments] == ["a2c"]


def test_a_suite_resumes_a_run_with_the_preset_values_that_it_began_with(tmp_path):
    shutil.copytree(TESTS / "fixtures/format1/builtin", tmp_path / "Pendulum/acktr/seed0")
    overrides = dict(num_envs=4, rollout_steps=50, critic_epochs=2)
    request = Request(
        out=tmp_path, tasks=["Pendulum"], algos=["acktr"], seeds=1, overrides=overrides
    )
    with mock.patch.dict(presets.COMMON, damping=7.0):
        (job,) = plan_jobs([MUJOCO_STATE], request)
    assert read_status(job) == (400, None)


def test_a_settings_file_and_the_flags_reach_every_job(tmp_path, capsys):
    source = TESTS / "fixtures/format1/builtin"
    arguments = [f"--config={source}", f"--init_from={source}", "--tasks=Pendulum", "--seeds=1"]
    arguments += [
        "--num_envs=8",
        "--info_keys=a",
        "--wrappers=OrderEnforcing",
        "--stop_at_return=1",
    ]
    with mock.patch.object(suite, "_print_jobs") as print_jobs:
        mujoco_state.main(["--dry_run", "--algos=acktr,a2c", *arguments])
    assert "ignores these keys" in capsys.readouterr().err
    (jobs,) = print_jobs.call_args.args
    expected = dict(steps=400, rollout_steps=50, num_envs=8, info_keys=["a"], eval_interval=10_000)
    expected |= dict(wrappers=["gymnasium.wrappers:OrderEnforcing"], init_from=str(source))
    for job, optimizer in zip(jobs, ["kfac", "rmsprop"], strict=True):
        assert job.metadata | expected | {"optimizer": optimizer} == job.metadata
        assert resolve_request(**job.arguments).config == job.config


@pytest.mark.parametrize(("target", "expected_steps"), [(90, 5000), (110, 1000)])
def test_a_job_that_reached_its_target_is_finished(tmp_path, target, expected_steps):
    overrides = dict(steps=5000, stop_at_return=target)
    request = Request(out=tmp_path, tasks=["CartPole"], algos=["a2c"], seeds=1, overrides=overrides)
    (job,) = plan_jobs([MUJOCO_STATE], request)
    job.directory.mkdir(parents=True)
    run_directory.write_metadata(job.directory, job.metadata)
    state = checkpoints.TrainingState(steps=1000, evaluated_return=100)
    checkpoints.save_checkpoint(job.directory, {}, state)
    assert read_status(job) == (expected_steps, None)


def test_what_a_study_varies_is_not_overridden(capsys):
    ablations.main(["--dry_run", "--studies=batch", "--algos=a2c", "--seeds=1", "--num_envs=2"])
    output = capsys.readouterr()
    assert [line.split()[3] for line in output.out.splitlines()] == ["160", "640"]
    assert "2 jobs ignore --num_envs" in output.err


@pytest.mark.parametrize(
    ("script", "flag", "message"),
    [
        (atari, "--out=", "needs --out"),
        (atari, f"--out={__file__}", "is a file"),
        (atari, "Pong", "Write --tasks="),
        (atari, "--tasks=Brekout", "Did you mean Breakout"),
        (atari, "--tasks=CartPole", "is for Atari games"),
        (mujoco_state, "--tasks=Pong", "is for tasks from state"),
        (atari, "--algos=acktr,ppo", "No job has the method 'ppo'"),
        (atari, "--seeds=0", "seeds must be from 1"),
        (atari, "--seed=1", "Did you mean --seeds"),
        (atari, "--steps=0.5", "steps must be a whole number"),
        (atari, "--minibatches=999", "BeamRider/acktr: minibatches is 999"),
        (atari, "--cores_per_job=100000", "cores_per_job must be from 1"),
        (atari, "--gpus_per_job=1", "needs --ray_address"),
        (ablations, "--studies=batches", "no study 'batches'"),
    ],
)
def test_an_invalid_argument_is_reported_before_anything_is_written(
    tmp_path, capsys, script, flag, message
):
    with pytest.raises(SystemExit, match="2"):
        script.main([f"--out={tmp_path}/new", flag])
    assert message in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
