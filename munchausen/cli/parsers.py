"""The command line's options. One that is left out is not passed on, so each default lives in the API alone."""

import argparse
import re
from typing import Any

import munchausen

Parser = argparse.ArgumentParser


def parse(words: list[str]) -> dict[str, Any]:
    """Parses a command line into the API's keyword arguments, with the command's name under "command"."""
    parser = Parser(prog="munchausen", description=munchausen.__doc__)
    parser.add_argument("--version", action="version", version=munchausen.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, add_options, summary in (
        ("train", _train, "train an agent, or continue the run in --base_dir"),
        ("offline", _offline, "train an agent on a data set, or continue the run in --base_dir"),
        ("pretrain", _pretrain, "train a language model for dt_chibit, or continue the run in --base_dir"),
        ("collect", _collect, "record a policy's episodes as a Minari data set"),
        ("sweep", _sweep, "train agents × environments × seeds, or continue doing so"),
        ("report", _report, "compare runs in one HTML page, with the numbers as JSON and CSV"),
        ("evaluate", _evaluate, "play episodes with a trained agent"),
        ("estimate", _estimate, "estimate policies' returns from a log, without an environment"),
        ("export", _export, "write a run's weights to one self-describing file"),
        ("list", _list, "list the agents, kinds of environment and suites, or a part's bindings"),
    ):
        command = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS)
        command.set_defaults(command=name)
        add_options(command)
    # Options may stand between AGENT and ENV. argparse allows that only if the subcommand's parser is called directly.
    if words and words[0] in commands.choices:
        return vars(commands.choices[words[0]].parse_intermixed_args(words[1:]))
    return vars(parser.parse_args(words))


def _train(parser: Parser) -> None:
    add = parser.add_argument
    add("agent", nargs="?", default=None, metavar="AGENT", help="a shipped agent or a gin file")
    add("env", nargs="?", default=None, metavar="ENV", help="a Gymnasium id, such as ALE/Pong-v5")
    _single_run_options(parser)
    agents = ["DER", "DrQ", "DrQ_eps", "OTRainbow"]
    add("--agent", dest="dopamine_agent", choices=agents, help="as in Dopamine's Atari 100k script: names the run")


def _offline(parser: Parser) -> None:
    add = parser.add_argument
    add("agent", nargs="?", default=None, metavar="AGENT", help="a shipped agent or a gin file")
    add(
        "dataset",
        nargs="*",
        default=[],
        metavar="DATASET",
        help="a table, a file of arrays, a folder, or a Minari id; several are joined",
    )
    add("--env", help="where to evaluate, or none (default: the environment that the data set names)")
    _single_run_options(parser)


def _pretrain(parser: Parser) -> None:
    add = parser.add_argument
    add("recipe", nargs="?", default=None, metavar="CONFIG", help="chibit, small, markov, or a gin file")
    add("texts", nargs="*", default=(), metavar="TEXT_FILE", help="UTF-8 text, or wikitext-103 to download that")
    _single_run_options(parser)


def _collect(parser: Parser) -> None:
    add = parser.add_argument
    add("policy", metavar="POLICY", help="a run, an export, random, or a function as MODULE:NAME")
    add("env", nargs="?", default=None, metavar="ENV", help="a Gymnasium id (default: a trained policy's own)")
    add("--steps", type=int, required=True, metavar="N", help="how many to record")
    add("--out", required=True, metavar="DATASET", help="a new folder, or a Minari id such as me/walks-v0")
    add("--noise", type=float, help="a Gaussian's deviation, or the chance of a random discrete action (default: 0)")
    add("--seed", type=int, metavar="N", help="the episodes' seed (default: 0)")
    add("--target_return", type=float, metavar="R", help="for a Decision Transformer")
    add("--gin_files", action="append", metavar="FILE", help="for the environment, or an export's own parts")
    _playing_options(parser)


def _sweep(parser: Parser) -> None:
    add = parser.add_argument
    add("study", nargs="?", default=None, metavar="STUDY", help="a shipped study or a gin file, for what is not given")
    add("--agents", metavar="A,B", help="shipped agents and gin files")
    add("--envs", metavar="X,Y", help="Gymnasium ids and suites")
    add("--datasets", metavar="X,Y", help="train offline on these; --envs may then give each one's environment")
    add("--seeds", type=_seeds, metavar="N", help="how many (default: 1), or a list such as 3,4")
    add("--base_dir", required=True, metavar="DIR", help="each run goes to DIR/AGENT/ENV/seed_N")
    add("--grid", action="append", metavar="TEXT", help="such as 'Munchausen.alpha = [0.5, 0.9]'; may be repeated")
    _run_options(parser)
    add("--parallel", type=int, metavar="N", help="runs at a time (default: what the cores, GPUs and memory take)")
    add("--keep_replay", action="store_true", help="keep even a large replay, so that runs can be made longer")
    add("--dry_run", "--dry-run", action="store_true", help="list the runs, and estimate their size and time")
    add("--group_width", "--group-width", type=int, metavar="N", help="runs on a JAX environment that share a program")
    add("--slurm", nargs="*", action="extend", metavar="OPTION=VALUE", help="submit a job array, with sbatch's options")
    add("--detach", action="store_true", help="do not wait for the Slurm jobs")


def _single_run_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--base_dir", metavar="DIR", help="the run's directory (default: a new one under runs/)")
    add("--seed", "--run_number", type=int, metavar="N", help="the seed of everything (default: 0)")
    _run_options(parser)
    _trust_option(parser)


def _run_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--gin_files", action="append", metavar="FILE", help="a gin file, ours or Dopamine's; may be repeated")
    add("--gin_bindings", action="append", metavar="TEXT", help="such as 'Agent.gamma = 0.9'; may be repeated")
    add("--force", action="store_true", help="continue although settings or code have changed")
    add("--wandb", metavar="PROJECT", help="also send the metrics to Weights & Biases")


def _report(parser: Parser) -> None:
    add = parser.add_argument
    add("sources", nargs="+", metavar="DIR", help="runs, sweeps, or Dopamine's logs (also as AGENT:ENV=DIR)")
    add("--out", metavar="FILE.html", help="the page (default: report.html)")
    add("--baselines", metavar="DIR", help="Dopamine's published curves: baselines/atari/data in its repository")
    add("--returns", choices=["train", "eval"], help="default: eval if every run has them")
    add("--reference", metavar="AGENT", help="the baseline to normalise by (default: dqn, or else the best)")
    add("--steps", type=int, metavar="N", help="compare at this step (default: the last that all agents have reached)")
    add("--last", type=int, metavar="N", help="average a run's score over N iterations (default: 1)")
    add("--best", action="store_true", help="score each run by its best iteration, as papers' best snapshots are")
    add("--play", action="store_true", help="play 1,000 steps with each run: action gaps and return distributions")
    add("--pdf", metavar="DIR", help="also save each figure there")
    add("--json", action="store_true", dest="as_json", help="print the numbers as one JSON object")


def _list(parser: Parser) -> None:
    parser.add_argument(
        "part", nargs="?", metavar="PART", help="such as Agent: say what each binding means. `parts` names them all"
    )


def _evaluate(parser: Parser) -> None:
    add = parser.add_argument
    add("source", metavar="RUN_OR_EXPORT")
    _best_option(parser)
    add("--episodes", type=int, metavar="N", help="how many to play (default: 30)")
    add("--seed", type=int, metavar="N", help="the episodes' seed (default: 0)")
    add("--epsilon", type=float, help="in place of the agent's epsilon_eval")
    add("--target_return", type=float, metavar="R", help="for a Decision Transformer (default: its run's first)")
    add("--video", metavar="FILE", help="film one more episode, as .gif or .mp4")
    add("--json", action="store_true", dest="as_json", help="print one JSON object")
    add("--env", help="in place of the environment that it was trained on")
    add("--gin_files", action="append", metavar="FILE", help="names an export's own parts")
    _playing_options(parser)


def _estimate(parser: Parser) -> None:
    add = parser.add_argument
    add("dataset", metavar="DATASET", help="the log: a table, a file of arrays, a folder, or a Minari id")
    add("policies", nargs="+", metavar="POLICY", help="a run, an export, or a function as MODULE:NAME")
    add("--gamma", type=float, help="the discount (default: 0.99)")
    add("--seed", type=int, metavar="N", help="the critics' seed (default: 0)")
    add("--json", action="store_true", dest="as_json", help="print one JSON object")
    add("--gin_files", action="append", metavar="FILE", help="sets Dataset and Table")
    add("--gin_bindings", action="append", metavar="TEXT", help="such as \"Table.action = 'dose'\"; may be repeated")
    _trust_option(parser)


def _playing_options(parser: Parser) -> None:
    parser.add_argument(
        "--gin_bindings", action="append", metavar="TEXT", help="such as 'Runner.max_steps_per_episode = 200'"
    )
    _trust_option(parser)


def _trust_option(parser: Parser) -> None:
    parser.add_argument("--trust", action="store_true", help="let somebody else's run import and call its code")


def _export(parser: Parser) -> None:
    parser.add_argument("run", metavar="RUN")
    parser.add_argument(
        "file", metavar="FILE", help="FILE.safetensors for this library, or FILE.onnx to run without it"
    )
    _trust_option(parser)
    _best_option(parser)


def _best_option(parser: Parser) -> None:
    parser.add_argument("--best", action="store_true", help="take the weights of the best iteration, not of the last")


def _seeds(text: str) -> int | list[int]:
    if not re.fullmatch(r"\s*[0-9]+\s*(,\s*[0-9]+\s*)*,?\s*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number of seeds nor a list such as 3,4")
    return [int(seed) for seed in re.findall("[0-9]+", text)] if "," in text else int(text)
