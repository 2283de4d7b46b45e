"""Run directories with chosen returns."""

import json

from munchausen.storage.configuration import DATA, DATA_NAME, REFERENCE_SCORES
from munchausen.storage.directory import FORMAT


def write_run(base, agent, env, seed, returns, *, evaluation=None, length=None, every=1000, settings=None, folder=None):
    directory = base / (folder or f"{len([*base.glob('*')])}")
    directory.mkdir(parents=True)
    named = {
        "Agent.name": agent,
        "Environment.id": env,
        "Runner.seed": seed,
        "Runner.num_iterations": length or len(returns),
    }
    manifest = {"munchausen_run_format": FORMAT, "first_format": FORMAT, "cpu_threads": 1, "kind": "online"}
    manifest |= {"agent": agent, "task": env, "seed": seed, "settings": named | (settings or {})}
    (directory / "run.json").write_text(json.dumps(manifest))
    rows = [
        {"iteration": i, "steps": (i + 1) * every, "train_average_return": value, "loss": 1 / (i + 1)}
        | ({} if evaluation is None else {"eval_average_return": evaluation[i]})
        for i, value in enumerate(returns)
    ]
    (directory / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return directory


def amend(directory, rows=None, **manifest):
    """Replaces entries of run.json, and adds columns to the metrics: `rows` has a list for each."""
    path, log = directory / "run.json", directory / "metrics.jsonl"
    path.write_text(json.dumps(json.loads(path.read_text()) | manifest))
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    for name, values in (rows or {}).items():
        for line, value in zip(lines, values, strict=True):
            line[name] = value
    log.write_text("".join(json.dumps(line) + "\n" for line in lines))


def write_offline_run(base, agent, returns, *, seed=0, data="walks", digest="0a", references=(0, 200), more=None):
    """An iteration is 100 updates, and takes 2 seconds."""
    directory = write_run(base, agent, "Walk-v0", seed, returns)
    manifest = json.loads((directory / "run.json").read_text())
    settings = {
        name.replace("Agent.", "Runner.").replace("Runner.", "OfflineRunner."): value
        for name, value in manifest["settings"].items()
    }
    settings |= {
        DATA: f"9 steps #{digest}",
        DATA_NAME: data,
        REFERENCE_SCORES: references and ("ours", references),
    }
    (directory / "run.json").write_text(json.dumps(manifest | {"kind": "offline", "task": data, "settings": settings}))
    rows = [
        {"steps": 100 * count, "train_average_return": None, "train_average_steps_per_second": 50}
        | ({} if value is None else {"eval_average_return": value})
        | (more or {})
        for count, value in enumerate(returns, 1)
    ]
    (directory / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
