"""A run that somebody sent runs no code unasked."""

import shutil
from pathlib import Path

import pytest

import munchausen
from munchausen.config import trust
from munchausen.errors import InputError
from tests.helpers import ROOT, train

MARKS = "import pathlib\npathlib.Path({marker!r}).touch()\n"
SHORT = {"Runner.num_iterations": 1, "Runner.training_steps": 8, "Mlp.hidden_sizes": (4,)}


@pytest.mark.parametrize(
    "line",
    [
        "import os",
        "from optax import os",
        "include 'code/more.gin'",
        "Agent.torso = @optax._src.base.jax.os.getcwd()",
        "Agent.hooks = [{'a': (@scope/print(),)}]",
        "system.command = 'true'",
        "Environment.id = 'theirs:Env-v0'",
        "ID = 'theirs:Env-v0'\nEnvironment.id = %ID",
        "munchausen.Environment.id = 'theirs:Env-v0'",
        "Environment.id = 'GymV26Environment-v0'",
        "Environment.wrappers = [@gymnasium.wrappers.RecordVideo]",
        "Environment.kwargs = {'map_name': %env.HOME}",
    ],
)
def test_each_way_to_name_code_needs_trust(line, tmp_path):
    run = shutil.copytree(ROOT / "tests/formats/2/run", tmp_path / "run")
    trust.check(run, trust=False)
    with (run / "config.gin").open("a") as file:
        file.write(line)
    for use in (munchausen.evaluate, lambda run: munchausen.train(base_dir=run)):
        with pytest.raises(InputError, match="--trust"):
            use(run)


def test_a_run_of_shipped_parts_opens_anywhere_and_nothing_in_it_is_imported(workdir, monkeypatch):
    settings = {"Agent.optimizer": "@optax.sgd()", "optax.sgd.learning_rate": 0.1}
    settings |= {
        "Environment.wrappers": "[@gymnasium.wrappers.ClipReward]",
        "gymnasium.wrappers.ClipReward.max_reward": 1,
    }
    run = train("dqn", "CartPole-v1", workdir / "sent", SHORT, settings).directory
    monkeypatch.setenv("XDG_DATA_HOME", str(workdir / "somebody else"))
    (run / "code").mkdir()
    for folder in (run, run / "code"):
        (folder / "planted.py").write_text("")
    monkeypatch.chdir(run)
    assert len(munchausen.evaluate(".", episodes=1).returns) == 1
    with pytest.raises(InputError, match="Cannot import planted"):
        munchausen.evaluate(".", gin_bindings="import planted")
    monkeypatch.chdir(workdir)
    (run / "run.json").unlink()
    (run / "config.gin").rename(run / "other.gin")
    (run / "config.gin").symlink_to("other.gin")
    with pytest.raises(InputError, match="Cannot import planted"):
        munchausen.evaluate(run, gin_bindings="import planted")


def test_a_run_with_code_opens_for_its_owner_while_unedited_and_for_others_on_trust(workdir, monkeypatch):
    marker = workdir / "ran"
    Path("helper.py").write_text(MARKS.format(marker=str(marker)))
    Path("mine.gin").write_text("import helper\ninclude 'dqn.gin'\n")
    train("mine.gin", "CartPole-v1", "run", SHORT, {"Runner.copy_code": True})
    Path("helper.py").unlink()
    moved = shutil.move("run", "moved")
    assert len(munchausen.evaluate(moved, episodes=1).returns) == 1

    edited = shutil.copytree(moved, Path("edited"))
    (edited / "code/more.py").write_text("")
    marker.unlink()
    with pytest.raises(InputError, match="--trust"):
        munchausen.evaluate(edited)
    monkeypatch.setenv("XDG_DATA_HOME", str(workdir / "somebody else"))
    for use in (
        lambda **options: munchausen.evaluate(moved, episodes=1, **options),
        lambda **options: munchausen.collect(moved, steps=5, out="data", **options),
        lambda **options: munchausen.train(base_dir=moved, gin_bindings="Runner.num_iterations = 2", **options),
    ):
        with pytest.raises(InputError, match=r"imports helper.*--trust"):
            use()
        munchausen.load(moved)
        assert not marker.exists()
        use(trust=True)
        marker.unlink()
    assert len(munchausen.evaluate(moved, episodes=1).returns) == 1  # Training it has made it this user's own.
