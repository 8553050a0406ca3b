import json

import pytest
from helpers import create_config

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.sharding import inspect_env
from acktr_tf.errors import UsageError
from acktr_tf.runs import run_directory

IMPORTS = "import argparse, functools, gymnasium as gym, numpy as np, sample_envs\n"


def create_function(source, path="/first/train.py"):
    namespace = {"__name__": "script", "__file__": path}
    exec(compile(IMPORTS + source, path, "exec"), namespace)
    return namespace["make"]


def get_fingerprint(*arguments):
    return resolve_env(create_function(*arguments)).fingerprint


@pytest.mark.parametrize(
    "template",
    [
        "make = lambda: gym.make('Pendulum-v1', g=VALUE)",
        "make = functools.partial(gym.make, 'Pendulum-v1', g=VALUE)",
        "make = (lambda g: lambda: gym.make('Pendulum-v1', g=g))(VALUE)",
        "make = lambda g=VALUE: gym.make('Pendulum-v1', g=g)",
        "options = {'g': VALUE}; make = lambda: gym.make('Pendulum-v1', **options)",
        "args = argparse.Namespace(g=VALUE); make = lambda: gym.make('Pendulum-v1', g=args.g)",
        "data = np.full(2000, VALUE); make = lambda: sample_envs.Counter(data)",
        "inner = lambda: sample_envs.Counter(VALUE); make = lambda: inner()",
        "path = __file__ + 'VALUE'; make = lambda: sample_envs.Counter(path)",
    ],
)
def test_a_fingerprint_depends_on_values_and_not_on_location(template):
    first, second = (template.replace("VALUE", value) for value in ("1", "30"))
    assert get_fingerprint(first) != get_fingerprint(second)
    assert get_fingerprint(first) == get_fingerprint("\n\n" + first, "/second/train.py")


@pytest.mark.parametrize(
    "template",
    [
        "class Env(gym.Env):\n def step(self, action): return VALUE\nmake = lambda: Env()",
        "def make():\n class Env(gym.Env):\n  def step(self, action): return VALUE\n return Env()",
        "args = argparse.Namespace(g=1, steps=VALUE); make = lambda: sample_envs.Counter(args.g)",
        "config = dict(g=1, steps=VALUE); make = lambda: sample_envs.Counter(config['g'])",
    ],
)
def test_a_fingerprint_ignores_methods_and_unread_values(template):
    assert len({get_fingerprint(template.replace("VALUE", value)) for value in ("1", "30")}) == 1


def test_a_fingerprint_ignores_the_environments_mutations_but_not_the_users():
    make = create_function(
        "calls, count, options = [], 0, {'length': 3, 'failure_step': 0}\n"
        "def make():\n"
        " global count; count += 1; calls.append(1); options['failure_step'] += 1\n"
        " return sample_envs.Counter(**options)"
    )
    env_config = resolve_env(make)
    inspect_env(env_config)
    assert resolve_env(make).fingerprint == env_config.fingerprint
    make.__globals__["options"]["length"] = 4
    assert resolve_env(make).fingerprint != env_config.fingerprint


def test_only_the_same_function_resumes_unless_the_run_has_no_fingerprint(tmp_path):
    sources = [f"make = lambda: sample_envs.Counter({length})" for length in (1, 2)]
    first, second = (
        run_directory.build_metadata(
            env_config, "state", create_config(), inspect_env(env_config).spaces
        )
        for env_config in map(resolve_env, map(create_function, sources))
    )
    (tmp_path / "config.json").write_text(json.dumps(first))
    run_directory.check_resumable(tmp_path, first)
    with pytest.raises(UsageError, match="another function <lambda>"):
        run_directory.check_resumable(tmp_path, second)
    del first["env_fingerprint"]
    (tmp_path / "config.json").write_text(json.dumps(first))
    run_directory.check_resumable(tmp_path, second | {"sticky_actions": 0.25})
