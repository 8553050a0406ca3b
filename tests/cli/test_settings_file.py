import json

import pytest
import yaml
from helpers import TESTS
from hypothesis import given
from hypothesis import strategies as st

from acktr_tf import settings_file
from acktr_tf.config import FIELDS
from acktr_tf.errors import UsageError
from acktr_tf.presets import resolve_config
from acktr_tf.runs.run_directory import ADDED_SETTINGS, FORMAT_VERSION
from acktr_tf.settings_file import SettingsFile, read_settings_file

EXPECTED = dict(env="Hopper", steps=1e6, max_kl=3e-4, env_kwargs={"Map-Name": "4e4", "g": 2500})
DOCUMENTS = {
    "a.yaml": "Env: Hopper\nsteps: 1e6  # γ\nmax-kl: 3e-4\nseed:\n"
    "env_kwargs: {Map-Name: '4e4', g: 2.5e3}\n",
    "a.TOML": 'Env = "Hopper"\nsteps = 1_000_000\nmax-kl = 3e-4\n'
    '[env_kwargs]\nMap-Name = "4e4"\ng = 2500\n',
    "a.Json": '{"env": "Hopper", "steps": 1e6, "--max_kl": 3e-4, "seed": null,\n'
    '"env_kwargs": {"Map-Name": "4e4", "g": 2500}}',
}
NESTED_ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{level}: &a{level} [{f'*a{level - 1}, ' * 9}]\n" for level in range(1, 30)
)


def write_run_config(directory, **overrides):
    requested = dict(algo="acktr", preset="tuned", seed=3, steps=1000) | overrides
    metadata = {
        "format_version": FORMAT_VERSION,
        "env": "Hopper-v5",
        "pixels": False,
        "frame_stack": 1,
    }
    metadata |= resolve_config("state", requested).settings
    metadata |= {"family": "state", "chosen": list(overrides), "spaces": {}, "versions": {}}
    (directory / "config.json").write_text(json.dumps(metadata))
    return directory


def resolve_settings(file):
    requested = {name: value for name, value in file.values.items() if name in FIELDS}
    return resolve_config("state", requested, optional=file.optional).settings


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_every_format_and_encoding_gives_the_same_settings(tmp_path, name, encoding):
    (tmp_path / name).write_text(DOCUMENTS[name], encoding=encoding, newline="\r\n")
    assert read_settings_file(tmp_path / name) == (EXPECTED, frozenset())
    (tmp_path / name).write_text("\n", encoding=encoding)
    assert read_settings_file(tmp_path / name).values == {}


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["r", "e", "g", ".0E"]))
def test_yaml_reads_a_number_as_python_does(tmp_path_factory, number, style):
    text = repr(number) if style == "r" else format(number, style)
    (path := tmp_path_factory.getbasetemp() / "number.yml").write_text(f"damping: {text}")
    assert read_settings_file(path).values == {"damping": float(text)}
    assert yaml.safe_load("1e6") == "1e6", "PyYAML's own loader must stay unchanged."


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", "steps: 1\nsteps: 2", "'steps' occurs 2 times"),
        ("a.yaml", "env_kwargs: {g: 1, g: 2}", "'g' occurs 2 times"),
        ("a.yaml", "num-envs: 1\nNUM_ENVS: 2", "'num_envs' occurs 2 times"),
        ("a.json", '{"steps": 1, "steps": 2}', "'steps' occurs 2 times"),
        ("a.toml", "steps = 1\nsteps = 2\n", "line 2"),
        ("a.json", '{"steps": 1,\n}', "line 1"),
        ("a.yaml", "steps: 1\n\tseed: 2", "line 2"),
        ("a.yaml", "steps: 1\n---\nsteps: 2", "a single document"),
        ("a.yaml", "env: !!python/name:math.pi", "could not determine a constructor"),
        ("a.yaml", "steps=1e6", "must map names to values"),
        ("a.yaml", "CartPole-v1:\n  steps: 1", "has a section 'cartpole_v1'"),
        pytest.param("a.yaml", NESTED_ALIASES, "aliases expand beyond", id="aliases"),
        ("a.yaml", "a: &a [*a]", "aliases expand beyond"),
        pytest.param("a.toml", "#" * (settings_file.MAX_BYTES + 1), "100,000 bytes", id="size"),
        pytest.param("a.toml", "a = " + "[" * 5000, "nested", id="depth"),
        ("a.yaml", "# é", "Save it in UTF-8"),
        ("a.yaml", "out: 2027-01-10", "out must have type str"),
        ("a.yaml", "env_kwargs: g=1", "env_kwargs must have type dict"),
        ("a.ini", "steps = 1", "must end in one of .yaml"),
        ("a.json", '{"format_version": 99}', "Upgrade acktr_tf"),
        ("a.yaml", None, "No such file"),
    ],
)
def test_an_invalid_file_gets_a_one_line_error_that_names_it(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_text(content, encoding="cp1252")
    with pytest.raises(UsageError, match=message) as error:
        read_settings_file(tmp_path / name)
    assert name in str(error.value) and "\n" not in str(error.value)


def test_a_run_directory_gives_its_settings_and_marks_the_presets(tmp_path):
    file = read_settings_file(write_run_config(tmp_path, gamma=0.9))
    assert file.values.keys() - FIELDS.keys() == {"env", "pixels"}
    assert file.values.keys() - file.optional == {
        *("env", "pixels", "algo", "preset", "seed", "steps", "gamma")
    }
    assert resolve_settings(file.apply_overrides({"steps": 5000}))["schedule_steps"] == 5000
    file = read_settings_file(write_run_config(tmp_path, schedule_steps=1000))
    assert resolve_settings(file.apply_overrides({"steps": 5000}))["schedule_steps"] == 1000


@pytest.mark.parametrize(
    "overrides",
    [
        {"algo": "a2c"},
        {"algo": "trpo"},
        {"preset": "paper"},
        {"critic_optimizer": "adam"},
        {"stop_at_return": 5},
    ],
    ids=str,
)
def test_overrides_of_a_runs_settings_equal_its_command_with_those_flags(tmp_path, overrides):
    file = read_settings_file(write_run_config(tmp_path, gamma=0.9))
    command = SettingsFile(dict(algo="acktr", preset="tuned", seed=3, steps=1000, gamma=0.9))
    assert resolve_settings(file.apply_overrides(overrides)) == resolve_settings(
        command.apply_overrides(overrides)
    )


def test_a_run_of_format_1_gives_the_settings_that_it_used():
    file = read_settings_file(TESTS / "fixtures/format1/a2c")
    assert not {"precision", "damping", "cg_iterations"} & file.values.keys()
    with pytest.raises(UsageError, match="network: 'function build_network', a Python function"):
        file.apply_overrides({})
    assert file.apply_overrides({"network": "mlp"}).values["network"] == "mlp"
    values = read_settings_file(TESTS / "fixtures/format1/builtin/config.json").values
    assert values["initial_gamma"] == ADDED_SETTINGS["initial_gamma"]
