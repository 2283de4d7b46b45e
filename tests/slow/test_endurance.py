"""A hundred kills, and ten wraps of the buffer."""

import random

import psutil
import pytest

from tests.helpers import TINY, command, finish, launch, result
from tests.kills import CASES, kill_until_done

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("case", "wanted"), [("classic", 34), ("minatar", 33), ("atari", 33)])
def test_kills_at_random_moments_change_nothing(case, wanted, tmp_path):
    agent, env, settings = CASES[case]

    def arguments(directory):
        return command("train", agent, env, "--base_dir", directory, layers=[settings])

    finish(arguments(tmp_path / "unbroken"))
    kills, rng = [], random.Random(0)
    while len(kills) < wanted:  # A run may finish before it has been killed often enough.
        directory = tmp_path / f"killed-{len(kills)}"
        kills += kill_until_done(arguments(directory), directory, rng, most=wanted - len(kills))
        assert result(directory) == result(tmp_path / "unbroken")
    print(f"RESULT {case}: {len(kills)} kills, {sum(kills)} inside a write")
    assert sum(kills) >= 3


def test_memory_and_disk_stay_flat_over_ten_wraps(tmp_path):
    settings = {"Runner.num_envs": 16, "Runner.num_iterations": 48, "Runner.training_steps": 2_500}
    settings |= {"ReplayBuffer.max_capacity": 10_000, "Agent.update_period": 16}
    process = launch(
        command("train", "compact_rainbow", "ALE/Breakout-v5", "--base_dir", tmp_path, layers=[TINY, settings])
    )
    memory, files = {}, {}
    for line in process.stdout:
        if line.startswith("iteration") and (wrap := int(line.split()[1]) // 4) < 11:
            memory[wrap] = max(memory.get(wrap, 0), psutil.Process(process.pid).memory_info().rss / 1e6)
            files[wrap] = len([*tmp_path.glob("checkpoints/*")])
    assert process.wait() == 0
    print(f"RESULT MB by wrap: {[round(size) for size in memory.values()]}")
    # One wrap is 71 MB of frames.
    assert memory[10] - max(memory[1], memory[2]) < 30
    assert files[10] <= 10
