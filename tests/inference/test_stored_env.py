import re
import sys

import pytest

from acktr_tf.envs.env_config import resolve_env
from acktr_tf.envs.vector.sharding import inspect_env
from acktr_tf.errors import UsageError
from acktr_tf.inference.stored_env import resolve_stored_env


def create_metadata(env, **entries):
    return {"env": env, "env_kwargs": {}, "pixels": False} | entries


def test_given_env_kwargs_override_the_stored_ones_of_the_same_id_only():
    metadata = create_metadata("gymnasium:Pendulum-v1", env_kwargs={"g": 1, "max_episode_steps": 5})
    for env in (None, "pendulum"):
        assert resolve_stored_env(metadata, env, {"g": 2}).kwargs == {
            "g": 2,
            "max_episode_steps": 5,
        }
    assert resolve_stored_env(metadata, "CartPole", {}).kwargs == {}


def test_withheld_env_kwargs_must_be_given():
    metadata = create_metadata("Pendulum-v1", withheld_env_kwargs=["g", "key"])
    with pytest.raises(UsageError, match=r"\['key'\]"):
        resolve_stored_env(metadata, None, {"g": 1})
    assert resolve_stored_env(metadata, None, {"g": 1, "key": 2}).kwargs == {"g": 1, "key": 2}


def test_a_module_is_imported_only_if_the_user_names_it(tmp_path, monkeypatch):
    (tmp_path / "downloaded.py").write_text("import gymnasium; gymnasium.register('New-v0', dict)")
    monkeypatch.syspath_prepend(tmp_path)
    name = "downloaded:New-v0"
    with pytest.raises(UsageError, match=f"--env={name}"):
        resolve_stored_env(create_metadata(name), None, {})
    metadata = create_metadata("GymV26Environment-v0", env_kwargs={"env_id": name})
    with pytest.raises(UsageError, match=r"env_id.*--env_kwargs"):
        resolve_stored_env(metadata, None, {})
    assert "downloaded" not in sys.modules
    assert resolve_stored_env(create_metadata(name), name, {}).source.id == "New-v0"


def test_stored_wrappers_frame_stack_and_info_keys_also_apply_to_another_id():
    options = {"wrappers": [{"TimeLimit": {"max_episode_steps": 9}}], "frame_stack": 2}
    stored = resolve_env("CartPole", **options, info_keys="a").to_metadata()
    assert resolve_stored_env(stored, None, {}).to_metadata() == stored
    assert resolve_stored_env(stored, "Acrobot", {}).to_metadata() == stored | {"env": "Acrobot-v1"}
    replaced = resolve_stored_env(stored, None, {}, [], "b").to_metadata()
    assert replaced == stored | {"wrappers": [], "info_keys": ["b"]}
    assert resolve_stored_env(create_metadata("PongNoFrameskip-v4"), None, {}).frame_stack == 4


@pytest.mark.parametrize("action_masks", [False, True])
def test_masks_are_used_only_if_the_run_had_them(action_masks):
    env_config = resolve_env("sample_envs:Corridor", action_masks=action_masks)
    spaces = inspect_env(env_config).spaces
    metadata = env_config.to_metadata() | {"spaces": spaces.to_json()}
    assert inspect_env(resolve_stored_env(metadata, None, {})).spaces == spaces


@pytest.mark.parametrize(
    ("env", "wrappers", "message"),
    [
        ("absent:A-v0", ["absent:B", "c:D"], "--env=absent:A-v0 --wrappers=absent:B,c:D "),
        ("CartPole-v1", [{"a:B": {"c": 1}}], """pass --wrappers='[{"a:B": {"c": 1}}]' """),
        ("CartPole-v1", ["function scale"], "function scale, which cannot be stored"),
        # Imported already, but neither a wrapper nor the user's code.
        ("CartPole-v1", ["json:dumps"], "--wrappers=json:dumps"),
        ("os:getcwd", [], "--env=os:getcwd"),
    ],
)
def test_untrusted_code_is_named_with_the_flags_to_pass(env, wrappers, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        resolve_stored_env(create_metadata(env, wrappers=wrappers), None, {})


def test_a_stored_wrapper_does_not_put_the_working_directory_on_the_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metadata = create_metadata("CartPole-v1", wrappers=["gymnasium.wrappers:FlattenObservation"])
    assert resolve_stored_env(metadata, None, {}).wrappers
    assert str(tmp_path) not in sys.path
