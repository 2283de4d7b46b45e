"""No file holds a secret, and a resume takes it from the command or from the environment."""

import collections
import copy
import dataclasses
import functools
import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import munchausen
from munchausen import redaction
from munchausen.config.statements import literal
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.storage.configuration import Configuration, to_json
from munchausen.storage.descriptions import describe, rebuild
from munchausen.storage.directory import read_manifest
from munchausen.storage.migrations.exports import without_secrets
from munchausen.storage.migrations.runs import setting_from_text
from tests import probes
from tests.helpers import ROOT, bindings, result, train
from tests.runs.test_probes import NARROW

SECRET = "sk-4f9a-hush"
SIMULATOR = f"""
import gymnasium
from tests.probes import Chain

LICENCE = "{SECRET}"


class Sim(Chain):
    def __init__(self, **options):
        assert LICENCE in str([*map(str, options.values())]), "the secret has not arrived"


gymnasium.register("Sim-v0", Sim, max_episode_steps=10)
"""


def files_with_the_secret():
    paths = (path for path in Path().rglob("*") if path.is_file() and path.name != "sim.py")
    return [path for path in paths if SECRET.encode() in path.read_bytes() or SECRET in str(path)]


NAMES = ["token", "api_key", "apiKey", "X-Api-Key", "PASSWORD", "db_passwd", "client_secret", "auth", "hf_token", "key"]
NAMES += ["authtoken", "pw", "creds", "openai_key"]
HIDING_PLACES = st.one_of(
    st.sampled_from(NAMES).flatmap(
        lambda name: st.sampled_from([{name: SECRET}, {name: ["me", SECRET]}, (name, SECRET), [f"--{name}", SECRET, 1]])
    ),
    st.sampled_from(NAMES).map(lambda name: f"https://sim.example/v1?size=3&{name}={SECRET}"),
    st.sampled_from([f"postgres://me:{SECRET}@db/x", f"https://{SECRET}@git/x", f"Server=db;Password={SECRET};"]),
    st.just(f"me:{SECRET}@tcp(db:3306)/x"),
)


def nested(inner):
    return st.one_of(inner.map(lambda value: {"options": value, "size": 3}), inner.map(lambda value: [0.5, value, 2]))


@given(st.recursive(HIDING_PLACES, nested, max_leaves=4))
def test_a_secret_at_any_depth_works_and_is_never_written(value):
    marked = copy.deepcopy(redaction.marked("kwargs", value))
    assert marked == value
    earlier_export = {"part": "Environment", "fields": {"kwargs": describe(value)}}
    texts = [literal(marked), literal(marked, name_variables=True), json.dumps(describe(marked))]
    upgraded = setting_from_text("Environment.kwargs", repr(value))
    texts += [json.dumps(without_secrets(earlier_export)), json.dumps(upgraded)]
    assert not [text for text in texts if SECRET in text]
    assert upgraded == to_json(marked) == setting_from_text("Environment.kwargs", texts[0])


@pytest.mark.parametrize(
    "value",
    [
        {"num_tokens": 100, "tokenizer": "openai-community/gpt2", "has_key": True, "key": 3},
        {"filter_keys": ["image", "direction"], "obs_key": "pixels", "monkey": "business"},
        {"target_key": "price", "pad_token": "<pad>", "columns": ("has_key", "position"), "pair": ("key", "door")},
        {"items": ["key", "door", "goal"], "contact": "me@example.org"},
        {"id": "my_key:Door-v0", "url": "https://sim.example:8080/v1?size=3", "desc": ["SFFF", "FHFG"]},
    ],
)
def test_ordinary_settings_are_kept(value):
    assert not redaction.has_secret(redaction.marked("kwargs", value))
    assert setting_from_text("Environment.kwargs", repr(value)) == json.loads(json.dumps(value))


def test_a_secret_in_any_kind_of_dict_is_withheld():
    assert SECRET not in json.dumps(describe(Environment("Sim-v0", {"db": collections.OrderedDict(password=SECRET)})))


def test_a_value_that_has_become_a_secret_is_no_change_and_is_never_quoted_as_one():
    now = Configuration({"TOK": "<withheld>", "Environment.kwargs": {"server": "<withheld>", "size": 2}})
    before = {"TOK": SECRET, "Environment.kwargs": {"server": SECRET, "size": 2}}
    assert now.differences(before) == []
    (change,) = now.differences(before | {"Environment.kwargs": {"server": SECRET, "size": 3}})
    assert SECRET not in change


def test_a_part_never_takes_its_default_in_place_of_a_withheld_value():
    @dataclasses.dataclass
    class Reads:
        key: str = "left"

    with pytest.raises(InputError, match="MUNCHAUSEN_READS_KEY"):
        rebuild(describe(Reads("right")), [Reads()])
    assert rebuild(describe(Reads("right")), [Reads("right")]) == Reads("right")


def test_a_typed_secret_reaches_no_file_and_is_taken_back_from_the_environment(workdir, monkeypatch):
    Path("sim.py").write_text(SIMULATOR)
    settings = NARROW | {"Environment.kwargs": {"api_token": SECRET}}
    train("dqn", "sim:Sim-v0", "unbroken", settings, {"Runner.num_iterations": 3})
    for iterations in (1, 2):
        train("dqn", "sim:Sim-v0", "run", settings, {"Runner.num_iterations": iterations})
    export, variable = munchausen.export("run", "agent.safetensors"), "MUNCHAUSEN_ENVIRONMENT_KWARGS_API_TOKEN"
    assert munchausen.load(export).act([1.0]) in (0, 1)
    for use in (lambda: munchausen.train(base_dir="run"), lambda: munchausen.evaluate(export, env="sim:Sim-v0")):
        with pytest.raises(InputError, match=variable):
            use()
    expected = munchausen.evaluate("run", gin_bindings={"Environment.kwargs": {"api_token": SECRET}})

    monkeypatch.setenv(variable, SECRET)
    assert munchausen.evaluate(export, trust=True) == expected
    munchausen.train(base_dir="run", gin_bindings="Runner.num_iterations = 3")
    assert result("run") == result("unbroken")
    munchausen.collect("run", steps=10, out="data")
    munchausen.report("run", "report.html")
    assert not files_with_the_secret()


@pytest.mark.parametrize(
    "lines",
    [
        "Environment.kwargs = {'server': %env.SIM_LICENCE}",
        f"A = '{SECRET}'\nB = %A\nEnvironment.kwargs = {{'token': %B}}",
        f"TOKEN = '{SECRET}'\nEnvironment.kwargs = {{'server': %TOKEN}}",
    ],
)
def test_a_secret_stays_one_through_variables_and_macros(lines, workdir, monkeypatch):
    Path("sim.py").write_text(SIMULATOR)
    monkeypatch.setenv("SIM_LICENCE", SECRET)
    short = bindings(NARROW, {"Runner.num_iterations": 1, "Runner.training_steps": 8})
    munchausen.train("dqn", "sim:Sim-v0", base_dir="run", gin_bindings=[*short, lines])
    assert "%env." in Path("run/config.gin").read_text()
    assert not files_with_the_secret()


@pytest.mark.costly
def test_a_sweep_keeps_a_secret_out_of_its_folders_and_job_files(workdir, monkeypatch):
    Path("sim.py").write_text(SIMULATOR)
    monkeypatch.setenv("SIM_LICENCE", SECRET)
    sweep = functools.partial(munchausen.sweep, "dqn", "sim:Sim-v0", base_dir="sweep")
    with pytest.raises(InputError, match=r"name a folder.*%env"):
        sweep(grid={"Environment.kwargs": [{"token": SECRET}]})
    with pytest.raises(InputError, match=r"Slurm job.*%env"):
        sweep(gin_bindings={"Environment.kwargs": {"token": SECRET}}, slurm={})
    short = bindings(NARROW, {"Runner.num_iterations": 1, "Runner.training_steps": 8})
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    assert not sweep(gin_bindings=short, grid="Environment.kwargs = [{'token': %env.SIM_LICENCE}]").failures
    assert not files_with_the_secret()


def test_a_secret_among_python_arguments_reaches_no_file(workdir):
    def make(password, address):
        return probes.Chain()

    train("dqn", functools.partial(make, SECRET, address=f"tcp://me:{SECRET}@rig"), "run", {"Runner.training_steps": 8})
    assert not files_with_the_secret()


def test_a_secret_that_an_earlier_release_stored_is_not_passed_on(workdir):
    run = shutil.copytree(ROOT / "tests/formats/2/run", Path("run"))
    manifest = json.loads((run / "run.json").read_text())
    manifest["settings"]["Environment.kwargs"] = f"{{'token': '{SECRET}', 'policy': @my.policy}}"
    (run / "run.json").write_text(json.dumps(manifest))
    assert read_manifest(run).settings["Environment.kwargs"] == {"token": "<withheld>", "policy": "@my.policy"}
