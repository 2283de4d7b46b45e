"""A user's parts and environments, in files outside the package."""

import contextlib
import functools
import shutil
import sys
from pathlib import Path

import flax.linen as nn
import gymnasium
import numpy as np
import optax
import pytest
from flax import nnx

import munchausen
from munchausen import runs
from munchausen.agents import Agent
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.networks import Mlp
from munchausen.replay import ReplayBuffer
from munchausen.storage.directory import read_manifest
from munchausen.storage.weights import Weights
from tests.helpers import ROOT, bindings, contents, result, train
from tests.runs.test_probes import LEARN, NARROW

ENVIRONMENT = """
import gymnasium
from tests.probes import Probe


class Payer(Probe):
    def __init__(self, pay=1.0):
        self.pay = pay

    def respond(self, action):
        return self.pay * action, False


gymnasium.register("Payer-v0", Payer, max_episode_steps=10)
"""
TORSO = """
import flax.linen as nn
from sizes import WIDTH


class Narrow(nn.Module):
    scale: float = 1.0

    @nn.compact
    def __call__(self, observation):
        return nn.tanh(nn.Dense(WIDTH)(self.scale * observation))
"""


def test_a_new_operator_trains_from_gin(workdir):
    Path("my_envs.py").write_text(ENVIRONMENT)
    run = train(
        ROOT / "examples/expected_sarsa.gin", "my_envs:Payer-v0", "run", LEARN, NARROW, {"ExpectedSarsa.epsilon": 0.5}
    )
    # The backed-up policy takes the paying action 3 times in 4, so V = 0.75 / (1 − 0.9).
    np.testing.assert_allclose(munchausen.load(run).q_values([0]), [6.75, 7.75], atol=0.2)


def test_arguments_and_wrappers_from_gin_reach_training_and_evaluation(workdir):
    Path("my_envs.py").write_text(ENVIRONMENT)
    settings = {
        "Environment.kwargs": {"pay": 7.0},
        "Environment.wrappers": "[@gymnasium.wrappers.ClipReward]",
        "gymnasium.wrappers.ClipReward.min_reward": 3.0,
        "Runner.evaluation_steps": 1,
        "Runner.copy_code": True,
    }
    run = train("dqn", "my_envs:Payer-v0", "run", settings)
    assert 0 < run.metrics[0]["train_average_return"] < 70
    assert set(munchausen.evaluate(run, epsilon=0).returns) <= {0, 70}
    assert set(munchausen.collect(run, steps=20, out="data").returns) <= {30, 70}

    export = munchausen.export(run, "payer.safetensors")
    with pytest.raises(InputError, match="your own code"):
        munchausen.evaluate(export)
    with pytest.raises(InputError, match="--gin_files"):
        munchausen.evaluate(export, env="my_envs:Payer-v0")
    Path("wrappers.gin").write_text("\n".join(line for line in bindings(settings) if "wrappers" in line))
    expected = munchausen.evaluate(run, epsilon=1)
    assert munchausen.evaluate(export, epsilon=1, env="my_envs:Payer-v0", gin_files="wrappers.gin") == expected
    Path("my_envs.py").write_text(ENVIRONMENT.replace("* action", "* 100"))
    assert munchausen.evaluate(run, epsilon=1) == expected


def test_changes_to_environments_made_in_python_are_noticed(tmp_path):
    def cell(pay, directory, iterations):
        exec(ENVIRONMENT.replace("* action", f"* {pay}").split("gymnasium.register")[0], scope := {"__name__": "cell"})
        return train("dqn", lambda: scope["Payer"](), tmp_path / directory, {"Runner.num_iterations": iterations})

    cell(1, "class", 1)
    assert len(cell(1, "class", 2).metrics) == 2
    with pytest.raises(InputError, match="the code of Payer"):
        cell(-5, "class", 3)

    def closure(name):
        return lambda: gymnasium.make(name)

    for directory, make in [("closure", closure), ("partial", lambda name: functools.partial(gymnasium.make, name))]:
        train("dqn", make("CartPole-v1"), tmp_path / directory, {"Runner.num_iterations": 1})
        with pytest.raises(InputError, match=r"Environment\.id"):
            train("dqn", make("CartPole-v0"), tmp_path / directory)


@pytest.fixture
def own_torso(workdir):
    Path("idea").mkdir()
    Path("idea/torso.py").write_text(TORSO)
    Path("idea/sizes.py").write_text("WIDTH = 5\nOTHER = 1\n")
    Path("idea/narrow.gin").write_text(
        "include 'dqn.gin'\nimport torso\nAgent.torso = @torso.Narrow()\nNarrow.scale = 2.0"
    )
    return train("idea/narrow.gin", "CartPole-v1", "run")


def test_an_edit_to_own_code_is_refused_but_a_comment_is_not(own_torso):
    Path("idea/sizes.py").write_text("WIDTH = 5  # units\n\nOTHER = 1\n")
    train("idea/narrow.gin", "CartPole-v1", "run", {"Runner.num_iterations": 3})
    Path("idea/sizes.py").write_text("WIDTH = 5\nOTHER = 2\n")
    with pytest.raises(InputError, match=r"the code in sizes\.py"):
        train("idea/narrow.gin", "CartPole-v1", "run", {"Runner.num_iterations": 4})


def test_a_second_call_sees_an_edit(own_torso):
    Path("idea/sizes.py").write_text("WIDTH = 6\n")
    run = train("idea/narrow.gin", "CartPole-v1", "wider")
    assert Weights.read(run.directory).arrays["torso/Dense_0/bias"].shape == (6,)


def test_a_run_finds_its_code_where_it_was_and_says_if_that_has_been_edited(own_torso, capsys, monkeypatch):
    assert not Path("run/code").exists()
    run, sizes = Path("run").absolute(), Path("idea/sizes.py").absolute()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert len(munchausen.train(base_dir=run, gin_bindings="Runner.num_iterations = 3").metrics) == 3
    assert munchausen.load(run, trust=True).q_values([0, 0, 0, 0]).shape == (2,)
    sizes.write_text("WIDTH = 5\n")
    munchausen.evaluate(run, episodes=1)
    assert "sizes.py as it is now" in capsys.readouterr().err


def test_a_run_keeps_its_code_on_request_and_an_export_never_imports_it(own_torso):
    train("idea/narrow.gin", "CartPole-v1", "run", {"Runner.copy_code": True, "Runner.num_iterations": 3})
    exec(TORSO.replace("from sizes import WIDTH", "WIDTH = 5"), scope := {"__name__": __name__})
    narrow = scope["Narrow"]
    shutil.rmtree("idea")
    export = munchausen.export("run", "narrow.safetensors")
    with pytest.raises(InputError, match="network=Narrow"):
        munchausen.load(export)
    assert "torso" not in sys.modules
    values = [munchausen.load(export, network=network).q_values([1, 1, 0, 0]) for network in (narrow, narrow(2.0))]
    np.testing.assert_equal(*values)

    before = contents("run")
    assert len(munchausen.evaluate("run", episodes=2).returns) == 2
    assert contents("run") == before
    munchausen.train(base_dir="again", gin_files="run/config.gin")
    assert result("again") == result("run")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("1 / 0", ZeroDivisionError),
        ("import no_such_library", ModuleNotFoundError),
        ("def (", SyntaxError),
        ("def Part():\n    return lambda q, action: {}['key']", KeyError),
    ],
)
def test_errors_in_own_code_keep_their_traceback(code, error, workdir):
    Path("faulty.py").write_text(code)
    with pytest.raises(error):
        munchausen.train("dqn", "CartPole-v1", gin_bindings=["import faulty", "Agent.operator = @faulty.Part()"])
    assert not Path("runs").exists()


def test_everything_works_from_plain_python(tmp_path):
    def run(gamma, rate=1e-3):
        agent = Agent(torso=Mlp((8,)), stack_size=1, min_replay_history=10, gamma=gamma, optimizer=optax.adam(rate))
        runner = runs.Runner(num_envs=2, num_iterations=1, training_steps=50)
        experiment = runs.Experiment(agent, Environment("CartPole-v1"), runner, ReplayBuffer(100))
        return runs.train(runs.Loop(experiment), tmp_path)

    assert run(0.9).metrics[0]["updates"] == 10
    assert len(munchausen.evaluate(tmp_path, episodes=3).returns) == 3
    with pytest.raises(InputError, match=r"Agent\.gamma: 0\.9 -> 0\.8"):
        run(0.8)
    with pytest.raises(InputError, match="the optimiser"):
        run(0.9, rate=1.0)
    assert len(run(0.9).metrics) == 1


NOTEBOOK = """
from tests.probes import Probe

CONFIG, LOG = {"pay": [1.0], "api_key": "first", "calls": 0}, []
CONFIG["cycle"] = {}
CONFIG["cycle"]["itself"] = CONFIG["cycle"]


class Payer(Probe):
    GOAL, copies = 1, 0

    def __init__(self):
        Payer.copies += 1

    def respond(self, action):
        LOG.append(action)
        CONFIG["calls"] += 1
        return sum(CONFIG[name][0] for name in ["pay"]), True
"""


def test_a_changed_variable_is_noticed_a_log_is_no_change_and_force_is_recorded(tmp_path):
    exec(NOTEBOOK, scope := {"__name__": "cell"})

    def cell(iterations, **options):
        return train("dqn", scope["Payer"], tmp_path, NARROW, {"Runner.num_iterations": iterations}, **options)

    cell(1)
    scope["CONFIG"]["api_key"] = "rotated"
    cell(2)
    scope["Payer"].GOAL = 2
    with pytest.raises(InputError, match="GOAL, which Payer reads"):
        cell(3)
    scope["Payer"].GOAL, scope["CONFIG"]["pay"][0] = 1, 2.0
    train("dqn", scope["Payer"], tmp_path.with_name("other"), NARROW, {"Runner.num_iterations": 1}, seed=1)
    assert munchausen.analysis.load_runs([tmp_path, tmp_path.with_name("other")])["agent"].nunique() == 2
    with pytest.raises(InputError, match=r"CONFIG\['pay'\], which Payer\.respond reads: its value has changed"):
        cell(3)
    cell(3, force=True)
    history = read_manifest(tmp_path).history
    assert (history[0]["step"], history[0]["kind"], history[0]["change"][:6]) == (400, "forced", "CONFIG")


def test_modules_that_cannot_be_a_torso_are_refused_with_advice_that_works(workdir):
    class Modern(nnx.Module):
        def __init__(self, width, *, rngs):
            self.layer = nnx.Linear(4, width, rngs=rngs)

        def __call__(self, x):
            return nnx.relu(self.layer(x))

    class Dropping(nn.Module):
        deterministic: bool

        @nn.compact
        def __call__(self, x):
            return nn.Dropout(0.1, deterministic=self.deterministic)(nn.Dense(4)(x))

    def with_torso(torso):
        return munchausen.train("dqn", "CartPole-v1", gin_bindings=[*bindings(), {"Agent.torso": torso}])

    with pytest.raises(InputError, match=r"to_linen\(Modern"):
        with_torso(Modern(4, rngs=nnx.Rngs(0)))
    with pytest.raises(InputError, match=r"Dropping draws random numbers.*`not train` to Dropout"):
        with_torso(Dropping(False))
    assert not Path("runs").exists()
    for torso in (nnx.bridge.to_linen(Modern, 4), Dropping(True)):
        run = with_torso(torso)
        assert run.metrics[-1]["updates"] == 90
        assert munchausen.load(run, network=torso).q_values([0, 0, 0, 0]).shape == (2,)


def test_an_id_that_is_registered_again_with_other_arguments_is_a_change(tmp_path):
    for pay, expectation in ((1.0, contextlib.nullcontext()), (2.0, pytest.raises(InputError, match="registration"))):
        gymnasium.registry.pop("Payer-v0", None)
        exec(
            ENVIRONMENT.replace("max_episode_steps", f"kwargs={{'pay': {pay}}}, max_episode_steps"),
            {"__name__": "cell"},
        )
        with expectation:
            train("dqn", "Payer-v0", tmp_path, NARROW, {"Runner.training_steps": 8})
