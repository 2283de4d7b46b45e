"""Sets an Atari learning curve beside Dopamine's published DQN runs: python -m benchmarks.curve

Run it again to continue a run that was cut short.
"""

import argparse
import json
from pathlib import Path

import munchausen

PUBLISHED_AGENT = "DQN (Adam + MSE in JAX)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agent", nargs="?", default="m_dqn")
    parser.add_argument("game", nargs="?", default="Pong")
    parser.add_argument("--iterations", type=int, default=10)
    parser.add_argument("--baselines", type=Path, required=True, help="baselines/atari/data in Dopamine's repository")
    parser.add_argument("--base_dir")
    parser.add_argument("--gin_bindings", action="append", default=[])
    arguments = parser.parse_args()
    published = json.loads((arguments.baselines / f"{arguments.game.lower()}.json").read_bytes())
    run = munchausen.train(
        arguments.agent,
        f"ALE/{arguments.game}-v5",
        base_dir=arguments.base_dir or f"runs/curve-{arguments.agent}-{arguments.game}",
        gin_bindings=[f"Runner.num_iterations = {arguments.iterations}", *arguments.gin_bindings],
    )
    for row in run.metrics:
        # Dopamine's points are 250,000 steps apart, whatever the length of an iteration here.
        point = (PUBLISHED_AGENT, (row["steps"] - 125_000) // 250_000 if row["steps"] > 125_000 else 0)
        theirs = [each["Value"] for each in published if (each["Agent"], each["Iteration"]) == point]
        ours = row["train_average_return"]
        verdict = "no episode" if ours is None else "below" if ours < min(theirs) else "within or above"
        print(f"step {row['steps']:,}: {ours}; Dopamine {min(theirs):.2f} to {max(theirs):.2f}: {verdict}")


if __name__ == "__main__":
    main()
