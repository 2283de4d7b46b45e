"""Kills a training process at random moments."""

import time

from tests.helpers import TINY, finish, launch

_BUSY = {"Runner.evaluation_steps": 20, "Runner.max_steps_per_episode": 90, "Runner.checkpoint_minutes": 0.0005}
CASES = {
    "classic": ("rainbow", "CartPole-v1", _BUSY | {"Runner.num_iterations": 60, "Agent.update_period": 3}),
    "minatar": ("m_dqn", "MinAtar/Asterix-v1", _BUSY | {"Runner.num_iterations": 60, "Agent.update_horizon": 3}),
    "atari": ("compact_rainbow", "ALE/Breakout-v5", _BUSY | TINY | {"Runner.num_iterations": 30, "Runner.num_envs": 2}),
}


def kill_until_done(arguments, directory, rng, most):
    """Kills up to `most` times and then lets the run finish. Returns whether each kill tore a write."""

    def newest():
        return max(directory.glob("checkpoints/state-*.npz"), default=None)

    def torn():
        return any(path.stat().st_mtime >= began for path in directory.rglob("*.partial"))

    def wait_for(condition):
        while process.poll() is None:
            try:
                if condition():
                    return
            except FileNotFoundError:  # The write that it was looking at has just been committed.
                continue
            time.sleep(0.0002)

    kills = []
    while len(kills) < most:
        began, before, process = time.time(), newest(), launch(arguments)
        moment = ("training", "writing", "training", "starting", "writing")[len(kills) % 5]
        if moment == "starting":
            time.sleep(rng.uniform(0, 3))
        else:
            wait_for(lambda before=before: newest() != before)
            time.sleep(rng.uniform(0, 0.15))
        if moment == "writing":
            wait_for(torn)
        process.kill()
        output = process.communicate()[0]
        assert process.returncode in (0, -9), output
        if process.returncode == 0:
            return kills
        kills.append(torn())
    finish(arguments)
    return kills
