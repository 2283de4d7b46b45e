"""What building a sweep's runs beforehand finds out."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import munchausen
from munchausen.errors import InputError
from munchausen.sweeps.footprint import temporary_bytes
from munchausen.sweeps.rehearsal import outcomes
from tests.offline import tasks


def outcome(agent, *bindings, **task):
    arguments = {"agent": agent, "env": None, "gin_files": [], "gin_bindings": [*bindings]} | task
    return next(outcomes([{"arguments": arguments, "model": "", "is_new": True}]))


def test_a_dry_run_counts_runs_disk_and_memory_and_writes_nothing(workdir, capsys):
    munchausen.sweep("dqn", "atari5", seeds=2, base_dir="sweep", dry_run=True)
    output = capsys.readouterr().out
    assert "10 run(s), 10 to run: 500,000,000 steps" in output
    assert "about 0.8 GB once" in output  # Ten times five copies of 16 MB.
    assert "7.1 GB of disk" in output
    assert "64.8 MB for the model" in output
    assert not [*workdir.iterdir()]


def test_a_sweep_refuses_what_a_run_would_even_after_a_variant_that_crashes(workdir, capsys):
    Path("crash.py").write_text(
        "import os\nimport flax.linen as nn\nclass Crash(nn.Module):\n"
        "    def __call__(self, x):\n        print('no answer')\n        os._exit(3)\n"
    )
    Path("crash.gin").write_text("include 'dqn.gin'\nimport crash\nAgent.torso = @Crash()")
    Path("shift.gin").write_text("include 'dqn.gin'\nAgent.augmentation = @RandomShift()")
    with pytest.raises(InputError, match=r"shift/CartPole-v1: Agent\.augmentation has no effect"):
        munchausen.sweep("crash.gin,shift.gin", "CartPole-v1", base_dir="sweep")
    assert "crash/CartPole-v1 fails as it is built" in capsys.readouterr().out
    assert not Path("sweep").exists()


def test_absent_initial_weights_are_refused(workdir):
    assert "Cannot load absent" in outcome("dqn", "Runner.initial_weights = 'absent'", env="CartPole-v1")["refusal"]


def test_an_offline_run_is_sized_by_its_model_and_its_batch(workdir):
    np.savez("own.npz", **tasks.flat(tasks.episodes([4, 4])))
    small, large = (
        outcome("bc", "Mlp.hidden_sizes = (256,)", f"OfflineRunner.batch_size = {size}", dataset="own.npz")["footprint"]
        for size in (1, 10_000)
    )
    assert small["state"] == large["state"] >= 3 * small["weights"] > 3 * 4 * 256
    assert small["temporaries"] < 10_000 * 256 * 4 < large["temporaries"]


def test_a_large_update_is_sized_by_the_compiler():
    def update(x):
        square = x @ x.T  # 4 GB, which the steps below read and write many times without needing more.
        return jnp.tanh(jnp.tanh(jnp.tanh(square))) @ x

    traced = jax.jit(update).trace(jax.ShapeDtypeStruct((2**15, 512), jnp.float32))
    assert 2**32 <= temporary_bytes(traced) <= 2**33
