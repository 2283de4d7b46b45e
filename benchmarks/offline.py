"""Times offline updates beside d3rlpy and transformers: python -m benchmarks.offline [WORK ...] --peer_python PATH

d3rlpy pins an old Gymnasium, so the peers have a Python of their own. Each side idles while the other is timed.
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys

PEERS = dict.fromkeys(["td3_bc", "iql", "rebrac", "cql", "dt"], "d3rlpy") | {"dt_gpt2": "transformers"}


def compare(work: str, pythons: dict[str, str], runs: int, seconds: float) -> dict:
    with contextlib.ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        workers = {
            name: stack.enter_context(
                subprocess.Popen([python, "-m", "benchmarks.offline_subjects", name, work], **pipes)
            )
            for name, python in pythons.items()
        }

        def ask(name: str, seconds: float) -> dict:
            print(seconds, file=workers[name].stdin, flush=True)
            return json.loads(next(line for line in workers[name].stdout if line.startswith("{")))

        for name in workers:
            ask(name, seconds)  # Compiles and warms up.
        answers = [{name: ask(name, seconds) for name in workers} for _ in range(runs)]
    rates = {name: [round(each[name]["rate"], 3) for each in answers] for name in pythons}
    ours, theirs = map(statistics.median, rates.values())
    facts = {key: {name: answers[-1][name][key] for name in pythons} for key in ("parameters", "peak_gb")}
    return {"work": work, "ratio": round(ours / theirs, 2), "median": [ours, theirs], "runs": rates} | facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", default=[*PEERS], help="an agent, or AGENT:OBSERVATIONS:ACTIONS:BATCH")
    parser.add_argument("--peer_python", default=sys.executable)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2.0)
    arguments = parser.parse_args()
    for work in arguments.work:
        pythons = {"munchausen": sys.executable, PEERS[work.partition(":")[0]]: arguments.peer_python}
        print(json.dumps(compare(work, pythons, arguments.runs, arguments.seconds)), flush=True)


if __name__ == "__main__":
    main()
