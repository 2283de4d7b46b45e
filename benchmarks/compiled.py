"""Times runs on gymnax beside Ajax, in alternating runs: python -m benchmarks.compiled [ROW ...]

Ajax is `pip install --no-deps ajax-rl==0.4.0 flashbax distrax tfp-nightly`.
"""

import argparse

from benchmarks.speed import report

CARTPOLE, BREAKOUT = "gymnax/CartPole-v1", "gymnax/Breakout-MinAtar"


def one_run(agent: str, env: str, steps: int) -> dict[str, tuple[str, ...]]:
    return {"munchausen": ("munchausen", agent, env), "ajax": ("ajax", agent, env, "1", str(steps))}


ROWS = {
    "cartpole": one_run("dqn", CARTPOLE, 81_920),
    "seeds": {
        "munchausen": ("cores", "dqn", CARTPOLE),
        "grouped": ("group", "dqn", CARTPOLE, "8"),
        "ajax": ("ajax", "dqn", CARTPOLE, "8", "16384"),
    },
    "minatar": one_run("dqn", BREAKOUT, 8_192),
    "pqn": one_run("pqn", BREAKOUT, 24_576),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", choices=[*ROWS], metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3.0)
    arguments = parser.parse_args()
    for row in arguments.rows or ROWS:
        report(row, ROWS[row], arguments.runs, arguments.seconds)


if __name__ == "__main__":
    main()
