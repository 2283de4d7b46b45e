"""Takes every figure that needs a GPU, the most important first: python -m benchmarks.gpu

It starts no further comparison once its time is up, and names those that it has left out. `--small` tries it on a CPU.
"""

import argparse
import importlib.util
import time

from benchmarks.compiled import BREAKOUT
from benchmarks.speed import report

PONG = "ALE/Pong-v5"
_COMMANDS = "--xla_gpu_enable_command_buffer=FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONVOLUTION"
# These options of XLA's are experimental, so none is on by default until it has been timed on a card.
GRAPHS = (_COMMANDS, "--xla_gpu_graph_min_graph_size=1")
ONE_GRAPH = (f"{_COMMANDS},WHILE", GRAPHS[1], "--xla_gpu_command_buffer_unroll_loops=true")


def comparisons(small: bool) -> dict[str, dict[str, tuple[str, ...]]]:
    def beside_dopamine(agent: str) -> dict[str, tuple[str, ...]]:
        """Dopamine has no Munchausen agent, so its base agent stands in, which does less."""
        return {"munchausen": ("munchausen", agent, PONG), "dopamine": ("dopamine", agent.removeprefix("m_"), PONG)}

    seeds = "2" if small else "256"
    found = {
        "m_dqn": beside_dopamine("m_dqn"),
        "plans": {
            "munchausen": ("munchausen", "m_dqn", PONG),
            "a round as one graph": ("with_flags", "m_dqn", PONG, *ONE_GRAPH),
            "cuDNN": ("with_cudnn", "m_dqn", PONG),
            "cuDNN in graphs": ("with_cudnn", "m_dqn", PONG, *GRAPHS),
            "64 environments": ("munchausen", "m_dqn", PONG, "Runner.num_envs = 64"),
        },
        "pqn": {"munchausen": ("munchausen", "pqn", PONG, *["Runner.num_envs = 4"] * small)},
        "seeds": {"munchausen": ("group", "dqn", BREAKOUT, seeds)},
    }
    if importlib.util.find_spec("ajax"):
        found["seeds"]["ajax"] = ("ajax", "dqn", BREAKOUT, seeds, "2048")
    others = () if small else ("dqn", "rainbow", "c51", "qr_dqn", "iqn", "m_iqn")
    return found | {agent: beside_dopamine(agent) for agent in others}


def main() -> None:
    every = comparisons(small=False)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*every], metavar="NAME", help=", ".join(every))
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--minutes", type=float, default=8.0)
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    for name, entries in comparisons(arguments.small).items():
        if arguments.names and name not in arguments.names:
            continue
        if time.monotonic() < deadline:
            report(name, entries, runs=1 if arguments.small else 3, seconds=1.0)
        else:
            print(f"Left out, for lack of time: {name}")


if __name__ == "__main__":
    main()
