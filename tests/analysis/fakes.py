"""Run directories with chosen returns."""

import json

from munchausen.runs.storage.directory import FORMAT


def write_run(base, agent, env, seed, returns, *, evaluation=None, length=None, every=1000, settings=None, folder=None):
    directory = base / (folder or f"{len([*base.glob('*')])}")
    directory.mkdir(parents=True)
    named = {
        "Agent.name": agent,
        "Environment.id": env,
        "Runner.seed": seed,
        "Runner.num_iterations": length or len(returns),
    }
    texts = {name: repr(value) for name, value in (named | (settings or {})).items()}
    manifest = {"munchausen_run_format": FORMAT, "cpu_threads": 1, "versions": [], "settings": texts}
    (directory / "run.json").write_text(json.dumps(manifest))
    rows = [
        {"iteration": i, "steps": (i + 1) * every, "train_average_return": value, "loss": 1 / (i + 1)}
        | ({} if evaluation is None else {"eval_average_return": evaluation[i]})
        for i, value in enumerate(returns)
    ]
    (directory / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return directory
