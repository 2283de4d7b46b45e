"""Parses the command line and calls the API, which is imported only when a command needs it."""

import argparse
import json
import sys
from collections.abc import Sequence

import munchausen
from munchausen.config import catalog
from munchausen.errors import InputError, MunchausenError

_ENVIRONMENTS = {
    "ALE/Pong-v5": "any Atari game, under Dopamine's protocol",
    "MinAtar/Breakout-v1": "also Asterix, Freeway, Seaquest and SpaceInvaders (the minatar extra)",
    "CartPole-v1": "any Gymnasium environment with discrete actions",
    "my_module:MyEnv-v0": "your own, registered by my_module.py in the working directory",
}


def main(argv: Sequence[str] | None = None) -> None:
    words = [*(sys.argv[1:] if argv is None else argv)]
    parser, commands = _parsers()
    # Only a command's own parser lets options stand between AGENT and ENV.
    own = commands.get(words[0]) if words else None
    arguments = vars(own.parse_intermixed_args(words[1:]) if own else parser.parse_args(words))
    command = arguments.pop("command")
    try:
        command(**arguments)
    except MunchausenError as error:
        print(f"munchausen: {error.message}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(prog="munchausen", description=munchausen.__doc__)
    parser.add_argument("--version", action="version", version=munchausen.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: object, summary: str) -> argparse.ArgumentParser:
        # An option that is left out is not passed on, so each default lives in the API alone.
        sub = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
        sub.set_defaults(command=command)
        return sub

    train = add("train", _train, "train an agent, or continue the run in --base_dir")
    train.add_argument("agent", nargs="?", default=None, metavar="AGENT", help="a shipped agent or a gin file")
    train.add_argument("env", nargs="?", default=None, metavar="ENV", help="a Gymnasium id, such as ALE/Pong-v5")
    train.add_argument("--base_dir", metavar="DIR", help="the run's directory (default: a new one under runs/)")
    train.add_argument("--seed", type=int, metavar="N", help="the seed of everything (default: 0)")
    train.add_argument("--gin_files", action="append", metavar="FILE", help="a gin file; may be repeated")
    train.add_argument(
        "--gin_bindings", action="append", metavar="TEXT", help="such as 'Agent.gamma = 0.9'; may be repeated"
    )
    train.add_argument("--force", action="store_true", help="continue although settings or code have changed")

    add("list", _list, "list the agents and kinds of environment")

    evaluate = add("evaluate", _evaluate, "play episodes with a trained agent")
    evaluate.add_argument("source", metavar="RUN_OR_EXPORT")
    evaluate.add_argument("--episodes", type=int, metavar="N", help="how many to play (default: 30)")
    evaluate.add_argument("--seed", type=int, metavar="N", help="the episodes' seed (default: 0)")
    evaluate.add_argument("--epsilon", type=float, help="in place of the agent's epsilon_eval")
    evaluate.add_argument("--video", metavar="FILE", help="film one more episode, as .gif or .mp4")
    evaluate.add_argument("--json", action="store_true", dest="as_json", help="print one JSON object")
    evaluate.add_argument("--env", help="in place of the environment that it was trained on")
    evaluate.add_argument("--gin_files", action="append", metavar="FILE", help="names an export's own parts")

    export = add("export", _export, "write a run's weights to one self-describing file")
    export.add_argument("run", metavar="RUN")
    export.add_argument("file", metavar="FILE.safetensors")
    return parser, commands.choices


def _train(**arguments: object) -> None:
    munchausen.train(**arguments)  # type: ignore[arg-type]


def _list() -> None:
    agents = {name: catalog.summary(path) for name, path in catalog.agent_files().items()}
    for title, entries in (("Agents", agents), ("\nEnvironments", _ENVIRONMENTS)):
        print(title)
        for name, summary in entries.items():
            print(f"  {name:<21}{summary}")


def _evaluate(as_json: bool = False, **arguments: object) -> None:
    result = munchausen.evaluate(**arguments)  # type: ignore[arg-type]
    if as_json:
        print(json.dumps({"mean_return": result.mean_return, "interval": result.interval} | vars(result)))
        return
    interval = " (95% interval {:,.2f} to {:,.2f})".format(*result.interval) if result.interval else ""
    print(f"Mean return {result.mean_return:,.2f}{interval} over {len(result.returns)} episode(s)")


def _export(run: str, file: str) -> None:
    print(f"Wrote {munchausen.export(run, file)}")
