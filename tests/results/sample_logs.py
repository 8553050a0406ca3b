"""Writes small logs and run directories for the tests."""

import json

import numpy as np


def write_monitor(path, returns, *, length=10, times=None, start=1.7e9, env="Hopper-v5"):
    times = range(1, len(returns) + 1) if times is None else times
    rows = [f"{r},{length},{t}" for r, t in zip(returns, times, strict=True)]
    header = "#" + json.dumps({"t_start": start, "env_id": env})
    return write_file(path, "\n".join([header, "r,l,t", *rows, ""]))


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def write_run(directory, returns, *, env="Hopper-v5", length=10, speed=1000, **settings):
    """Writes one of our runs, whose first update takes 30 seconds longer than the others."""
    steps = len(returns) * length
    config = {
        "format_version": 1,
        "env": env,
        "pixels": False,
        "spaces": {},
        "env_kwargs": {},
        "algo": "acktr",
        "preset": "tuned",
        "seed": 0,
        "steps": steps,
        "num_envs": 2,
        "rollout_steps": 5 * length,
        "learning_rate": 0.25,
        "versions": {"numpy": "2"},
    } | settings
    write_file(directory / "config.json", json.dumps(config))
    times = 30 + np.arange(1, len(returns) + 1) * length / speed
    write_monitor(directory / "monitor.csv", returns, length=length, times=times, env=env)
    batch = config["num_envs"] * config["rollout_steps"]
    updates = range(1, -(-steps // batch) + 1)
    rows = [f"{n * batch},{30 + n * batch / speed},,{n}\n" for n in updates]
    header = "total_timesteps,time_elapsed,eprewmean,nupdates\n"
    write_file(directory / "progress.csv", header + "".join(rows))
    return directory


def write_evaluations(directory, returns, *, interval=100, greedy=1, **extra_columns):
    header = "total_timesteps,time_elapsed,mean_return,std_return,mean_length,episodes,greedy"
    rows = [
        [interval * number, number, mean_return, 0, 10, 5, greedy, *extras]
        for number, (mean_return, *extras) in enumerate(
            zip(returns, *extra_columns.values(), strict=True), start=1
        )
    ]
    lines = [",".join(map(str, row)) + "\n" for row in [[header, *extra_columns], *rows]]
    return write_file(directory / "evaluations.csv", "".join(lines))
