"""Kills a training process at random moments."""

import os
import time

import munchausen
from tests.helpers import TINY, command, finish, launch

_BUSY = {"Runner.evaluation_steps": 20, "Runner.max_steps_per_episode": 90, "Runner.checkpoint_minutes": 0.0005}
CASES = {
    "classic": ("rainbow", "CartPole-v1", _BUSY | {"Runner.num_iterations": 60, "Agent.update_period": 3}),
    "minatar": ("m_dqn", "MinAtar/Asterix-v1", _BUSY | {"Runner.num_iterations": 60, "Agent.update_horizon": 3}),
    "atari": ("compact_rainbow", "ALE/Breakout-v5", _BUSY | TINY | {"Runner.num_iterations": 30, "Runner.num_envs": 2}),
}

_BUSY_OFFLINE = {
    "OfflineRunner.num_iterations": 60,
    "OfflineRunner.training_steps": 60,
    "OfflineRunner.batch_size": 8,
    "OfflineRunner.held_out_share": 0.2,
    "OfflineRunner.checkpoint_minutes": 0.0001,
}
_SLIM = _BUSY_OFFLINE | {"Mlp.hidden_sizes": (16,)}
_TRANSFORMER = _BUSY_OFFLINE | {"Transformer.num_layers": 1, "Transformer.width": 16, "AdamW.warmup_updates": 10}
_LONG_ITERATIONS = {"OfflineRunner.training_steps": 1_000, "OfflineRunner.num_iterations": 20}
_LANGUAGE = {"LanguageModel.context": 8, "LanguageModel.dropout": 0.1, "AdamW.decay_updates": 20_000}
# Each has an agent or a recipe, the environment that its data is from, and settings. Short phases or long
# iterations make an iteration take several calls, so that checkpoints fall inside it.
OFFLINE_CASES = {
    "awr": ("awr", "Pendulum-v1", _SLIM | {"Awr.critic_updates": 15, "Awr.actor_updates": 25}),
    "brac": ("brac", "Pendulum-v1", _SLIM | {"Brac.behaviour_updates": 190, "Brac.imitation_updates": 200}),
    "rainbow": ("rainbow", "CartPole-v1", _SLIM | _LONG_ITERATIONS),
    "dt": ("dt", "CartPole-v1", _TRANSFORMER | _LONG_ITERATIONS | {"DecisionTransformer.context": 3}),
    "pretraining": ("markov", None, _TRANSFORMER | _LONG_ITERATIONS | _LANGUAGE | {"MarkovChain.num_tokens": 10_000}),
}


def offline_arguments(case, folder):
    """A case's command, bar its directory. Any data is collected into `folder`."""
    name, env, settings = OFFLINE_CASES[case]
    if env is None:
        subject = ["pretrain", name]
    else:
        settings = settings | {"OfflineRunner.evaluation_episodes": 1}
        subject = ["offline", name, os.fspath(munchausen.collect("random", env, steps=1_000, out=folder))]
    return command(*subject, *(f"--gin_bindings={key} = {value!r}" for key, value in settings.items()))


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
