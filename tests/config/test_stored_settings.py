"""run.json, and the settings that a resume takes from it."""

import json
import shutil
from pathlib import Path

import gin
import pytest

import munchausen
from munchausen.agents import create_optimizer
from munchausen.config import catalog, layers
from munchausen.config.isolation import isolated
from munchausen.config.offline import resolve_offline
from munchausen.config.online import resolve_environment, resolve_online
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.networks import Mlp
from munchausen.storage.configuration import Configuration
from munchausen.storage.directory import check_unchanged, read_manifest
from munchausen.storage.fingerprints import object_fingerprint
from munchausen.sweeps import plan, variants
from munchausen.sweeps.summaries import Task
from tests.helpers import ROOT, bindings, train

FORMATS = ROOT / "tests/formats"
SHORT = {"Runner.num_iterations": 1, "Runner.training_steps": 8, "Mlp.hidden_sizes": (4,)}
LONGER = SHORT | {"Runner.num_iterations": 2}


@pytest.fixture
def retune(monkeypatch):
    """Stands for a later release, whose domain has these further lines."""

    def apply(text):
        domain_layer = layers.domain_layer
        monkeypatch.setattr(
            layers,
            "domain_layer",
            lambda given, domain: domain_layer(given, domain) + given.reader.text(text, catalog.DOMAINS / "later.gin"),
        )

    return apply


def changes(run, agent, env, *given):
    with isolated():
        resolved = resolve_online(agent, env, bindings=given, continued=read_manifest(run))
        return check_unchanged(run, resolved.configuration(), force=True)


def test_run_json_is_a_record_of_json_values(workdir):
    train("dqn", "CartPole-v1", "run", SHORT, {"Environment.kwargs": {"sutton_barto_reward": True}}, seed=3)
    content = json.loads(Path("run/run.json").read_text())
    assert [content[key] for key in ("kind", "agent", "task", "seed")] == ["online", "dqn", "CartPole-v1", 3]
    names = ("Agent.gamma", "Agent.double", "Agent.torso", "Mlp.hidden_sizes", "Environment.kwargs")
    assert [content["settings"][name] for name in names] == [0.99, False, "@Mlp()", [4], {"sutton_barto_reward": True}]
    assert {"Runner.seed", "Mlp.hidden_sizes"} <= {*content["given"]}
    assert "Agent.gamma" not in content["given"]


def test_earlier_formats_are_read_as_that_record():
    offline = read_manifest(FORMATS / "2/offline/run")
    assert (offline.kind, offline.agent, offline.task, offline.seed) == ("offline", "dt_chibit", "data-v0", 0)
    online = read_manifest(FORMATS / "1/run")
    assert (online.kind, online.settings["Mlp.hidden_sizes"], online.settings["Agent.double"]) == ("online", [4], True)


def test_a_run_keeps_its_defaults_when_a_release_changes_them(workdir, retune):
    train("dqn", "CartPole-v1", "run", SHORT)
    munchausen.train(base_dir="run", gin_bindings="Runner.num_iterations = 2")  # This reads config.gin.
    before = read_manifest(Path("run")).settings
    retune("Agent.gamma = 0.5\nAgent.sampler = @Prioritized()\nHidden.sizes = (3,)")
    assert len(train("dqn", "CartPole-v1", "run", SHORT, {"Runner.num_iterations": 3}).metrics) == 3
    assert read_manifest(Path("run")).settings == before | {"Runner.num_iterations": 3}
    train("dqn", "CartPole-v1", "new", SHORT)
    assert read_manifest(Path("new")).settings["Agent.gamma"] == 0.5


def test_another_agent_or_environment_and_a_dropped_binding_are_changes(workdir):
    Path("mine.gin").write_text("include 'double_dqn.gin'")
    run = train("mine.gin", "CartPole-v1", "run", SHORT, {"Agent.gamma": 0.9}).directory
    munchausen.train(base_dir="run", gin_bindings="Runner.num_iterations = 2")
    same = bindings(SHORT, {"Agent.gamma": 0.9})
    assert changes(run, "mine.gin", "CartPole-v1", *same) == []
    assert changes(run, "mine.gin", "CartPole-v1", *bindings(SHORT)) == ["Agent.gamma: 0.9 -> 0.99"]
    assert "Agent.torso: @Mlp() -> @ConvNet()" in changes(run, "mine.gin", "MinAtar/Breakout-v1", *same)
    Path("mine.gin").write_text("include 'dqn.gin'")
    assert "Agent.double: True -> False" in changes(run, "mine.gin", "CartPole-v1", *same)


def test_another_agent_is_a_change_to_a_run_of_an_earlier_format(workdir):
    assert changes(FORMATS / "2/run", "rainbow", "Taxi-v4") == []
    assert "Agent.head: @Categorical() -> @Scalar()" in changes(FORMATS / "2/run", "dqn", "Taxi-v4")
    Path("rainbow.gin").write_text("include 'munchausen/gin_configs/agents/m_dqn.gin'")
    found = changes(FORMATS / "2/run", "rainbow.gin", "Taxi-v4")
    assert {"Agent.operator: @Greedy() -> @Munchausen()", "Agent.double: True -> False"} <= {*found}


def test_a_setting_follows_the_users_line_when_that_changes(workdir):
    run = train("m_dqn", "CartPole-v1", "run", SHORT, {"Agent.exploration": "@Softmax()"}).directory
    given = bindings(SHORT, {"Agent.exploration": "@Softmax()", "Munchausen.tau": 0.5})
    assert "Softmax.temperature: 0.03 -> 0.5" in changes(run, "m_dqn", "CartPole-v1", *given)


def test_stored_settings_name_no_code(workdir):
    run = train("dqn", "CartPole-v1", "run", SHORT).directory
    content = json.loads((run / "run.json").read_text())
    content["settings"] |= {"Agent.augmentation": "@planted.Part()", "Environment.wrappers": ["@Mlp"]}
    (run / "run.json").write_text(json.dumps(content))
    assert changes(run, "dqn", "CartPole-v1", *bindings(SHORT)) == [
        "Agent.augmentation: @planted.Part() -> None",
        "Environment.wrappers: (@Mlp,) -> ()",
    ]


def test_a_name_from_the_environment_is_withheld(workdir, monkeypatch):
    monkeypatch.setenv("RUN_NAME", "hush")
    munchausen.train(
        "dqn", "CartPole-v1", base_dir="run", gin_bindings=[*bindings(SHORT), "Agent.name = %env.RUN_NAME"]
    )
    assert "hush" not in Path("run/run.json").read_text()


def test_a_new_default_part_is_no_change(workdir):
    run = train("dqn", "CartPole-v1", "run", SHORT).directory
    content = json.loads((run / "run.json").read_text())
    del content["settings"]["Agent.hidden"]
    (run / "run.json").write_text(json.dumps(content))
    assert changes(run, "dqn", "CartPole-v1", *bindings(SHORT)) == []


def test_a_sweep_plans_a_run_under_the_defaults_that_it_began_with(workdir, retune, monkeypatch):
    monkeypatch.setattr(variants, "worker_outcomes", lambda requests: ({"footprint": {}} for _ in requests))

    def train_first(settings):
        shared = {"gin_files": [], "gin_bindings": bindings(settings), "force": False}
        (cell,) = plan(Path("sweep"), ["dqn"], [Task("CartPole-v1")], [0], {}, shared).runs
        training = munchausen.api.training
        return training.run(training.Request(**cell.arguments, base_dir=cell.directory))

    train_first(SHORT)
    retune("Agent.gamma = 0.5")
    run = train_first(LONGER)
    assert (len(run.metrics), read_manifest(run.directory).settings["Agent.gamma"]) == (2, 0.99)


def test_objects_and_plain_python_runs_of_format_2_continue_under_their_old_spelling(workdir):
    run = shutil.copytree(FORMATS / "2/run", Path("run"))
    content = json.loads((run / "run.json").read_text())
    stored = {"Agent.name": "'dqn'", "Runner.seed": "0", "Environment.id": "make #0123456789ab"}
    stored |= {"Mlp.hidden_sizes": "(8)", "Environment.kwargs": "(('size', 3))", "Agent.hooks": "Reset #0123456789ab"}
    stored |= {"Agent.optimizer": "GradientTransformationExtraArgs #0123456789ab"}
    (run / "run.json").write_text(json.dumps(content | {"settings": stored}))
    now = {"Agent.name": "dqn", "Runner.seed": 0, "Environment.id": "make #0123456789ab"}
    now |= {"Mlp.hidden_sizes": [8], "Environment.kwargs": {"size": 3}, "Agent.hooks": "Reset #ba9876543210"}
    now |= {"Agent.optimizer": object_fingerprint(create_optimizer())}
    assert check_unchanged(run, Configuration(now), force=False) == []
    for change in ({"Agent.hooks": "Redo #0123456789ab"}, {"Environment.id": "make #ba9876543210"}):
        with pytest.raises(InputError, match=next(iter(change))):
            check_unchanged(run, Configuration(now | change), force=False)


def test_each_binding_reaches_gin_once_and_an_offline_run_is_probed_once(monkeypatch):
    bound, opened = [], []
    bind_parameter, probe = gin.bind_parameter, Environment.probe
    monkeypatch.setattr(gin, "bind_parameter", lambda key, value: (bound.append(key), bind_parameter(key, value)))
    monkeypatch.setattr(Environment, "probe", lambda self: (opened.append(self.id), probe(self))[1])
    for env in (None, "CartPole-v1"):
        del bound[:], opened[:]
        with isolated():
            assert resolve_offline("bc", FORMATS / "3/data", env).probe.spec.num_actions == 2
        assert (len(bound), opened) == (len(set(bound)), ["CartPole-v1"])


def test_an_environment_is_resolved_without_an_agent():
    with isolated():
        resolved = resolve_environment("ALE/Pong-v5", bindings=["Atari.noop_max = 3"])
        assert (resolved.environment.atari.noop_max, resolved.experiment.max_steps) == (3, 27_000)
        assert "Agent.gamma" not in resolved.configuration().settings


MY_AGENT = """
import dataclasses

from munchausen.networks import Mlp
from munchausen.offline import Bc


@dataclasses.dataclass(frozen=True)
class Mine:
    torso: Mlp = dataclasses.field(default_factory=Mlp)
    update_period: int = 1


@dataclasses.dataclass(frozen=True)
class Both(Bc):
    update_period: int = 1
"""


@pytest.fixture
def any_agent(workdir, monkeypatch):
    """Only the configuration is under test, so these agents need not be able to learn."""
    monkeypatch.setattr("munchausen.runs.Experiment.__post_init__", lambda self: None)
    Path("my_agent.py").write_text(MY_AGENT)


def test_an_online_run_takes_any_agent_under_its_domains_settings(any_agent):
    Path("idea.gin").write_text("import my_agent\nExperiment.agent = @Mine()\nMlp.hidden_sizes = (3,)")
    with isolated():
        resolved = resolve_online("idea.gin", "CartPole-v1")
        assert (resolved.check(), resolved.name, resolved.experiment.runner.num_envs) == ([], "idea", 16)
        assert resolved.experiment.agent.torso == Mlp((3,), layer_norm=False)
        configuration = resolved.configuration()
    assert "Agent.gamma" not in configuration.settings
    Path("config.gin").write_text(configuration.gin_text)
    for file, name in (("config.gin", "idea"), ("idea.gin", "Mine")):
        with isolated():
            resolved = resolve_online(None, "CartPole-v1", [file])
            assert (resolved.check(), resolved.name) == ([], name)
    with isolated(), pytest.raises(InputError, match=r"Agent\.gamma has no effect"):
        resolve_online("idea.gin", "CartPole-v1", bindings=["Agent.gamma = 0.5"]).check()


def test_one_file_serves_both_commands(any_agent):
    lines = ["import my_agent", "Experiment.agent = @Both()", "OfflineRunner.agent = @Both()", "Both.update_period = 2"]
    Path("both.gin").write_text("\n".join([*lines, "OfflineRunner.batch_size = 4"]))
    with isolated():
        (note,) = resolve_online("both.gin", "CartPole-v1").check()
        assert note.startswith("OfflineRunner.batch_size")
    with isolated():
        resolved = resolve_offline("both.gin", FORMATS / "3/data", None)
        (note,) = resolved.check()
        assert note.startswith("Both.update_period: it is for runs that play")
        assert "my_agent.Both.update_period" not in resolved.configuration().settings
    with isolated(), pytest.raises(InputError, match="it is for runs that play"):
        resolve_offline("both.gin", FORMATS / "3/data", None, bindings=["Both.update_period = 3"]).check()


def test_an_offline_agent_is_refused_online(workdir):
    Path("cloning.gin").write_text("include 'bc.gin'")
    with pytest.raises(InputError, match="munchausen offline"):
        munchausen.train("cloning.gin", "CartPole-v1")


def test_a_schedule_is_stored_by_reference_with_its_settings(workdir):
    schedule = {"Agent.optimizer": "@optax.sgd()", "optax.sgd.learning_rate": "@rate/optax.linear_schedule()"}
    schedule |= {f"rate/optax.linear_schedule.{name}": 1 for name in ("init_value", "end_value", "transition_steps")}
    run = train("dqn", "CartPole-v1", "run", SHORT, schedule).directory
    assert read_manifest(run).settings["optax.sgd.learning_rate"] == "@rate/optax.linear_schedule()"
    assert changes(run, "dqn", "CartPole-v1", *bindings(SHORT, schedule)) == []
    changed = bindings(SHORT, schedule, {"rate/optax.linear_schedule.end_value": 0})
    assert changes(run, "dqn", "CartPole-v1", *changed) == ["rate/optax.linear_schedule.end_value: 1 -> 0"]


def test_a_binding_that_only_a_scope_inherits_takes_effect_and_counts_as_given(tmp_path):
    def scoped(size):
        return train("dqn", "CartPole-v1", tmp_path, {"Agent.torso": "@own/Mlp()", "Mlp.hidden_sizes": (size,)})

    assert munchausen.load(scoped(3)).params["torso"]["Dense_0"]["bias"].shape == (3,)
    with pytest.raises(InputError, match=r"own/Mlp.hidden_sizes: \(3,\) -> \(4,\)"):
        scoped(4)
