"""A hundred kills of online runs, fifty of offline ones, and ten wraps of the buffer."""

import random

import psutil
import pytest

from tests.helpers import TINY, command, finish, launch, result
from tests.kills import CASES, OFFLINE_CASES, kill_until_done, offline_arguments

pytestmark = pytest.mark.slow


def assert_kills_change_nothing(case, without_directory, wanted, tmp_path):
    def arguments(directory):
        return [*without_directory, "--base_dir", str(directory)]

    finish(arguments(tmp_path / "unbroken"))
    kills, rng = [], random.Random(0)
    while len(kills) < wanted:  # A run may finish before it has been killed often enough.
        directory = tmp_path / f"killed-{len(kills)}"
        kills += kill_until_done(arguments(directory), directory, rng, most=wanted - len(kills))
        assert result(directory) == result(tmp_path / "unbroken")
    print(f"RESULT {case}: {len(kills)} kills, {sum(kills)} inside a write")
    return sum(kills)


@pytest.mark.parametrize(("case", "wanted"), [("classic", 34), ("minatar", 33), ("atari", 33)])
def test_kills_at_random_moments_change_nothing(case, wanted, tmp_path):
    agent, env, settings = CASES[case]
    inside_writes = assert_kills_change_nothing(case, command("train", agent, env, layers=[settings]), wanted, tmp_path)
    assert inside_writes >= 3


@pytest.mark.parametrize("case", OFFLINE_CASES)
def test_kills_change_nothing_offline_or_in_pretraining(case, tmp_path):
    inside_writes = assert_kills_change_nothing(case, offline_arguments(case, tmp_path / "data"), 10, tmp_path)
    assert inside_writes >= 1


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
