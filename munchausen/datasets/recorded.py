"""The environment in a Gymnasium `EnvSpec`, as far as it can be restored, and in words where it cannot."""

import dataclasses
from typing import Any

import gymnasium

from munchausen.datasets.episodes import Origin
from munchausen.datasets.stored import known_environment
from munchausen.datasets.wording import listed
from munchausen.envs import Atari, Environment

# These watch an environment without changing it. Agents keep to the actions' bounds, so a clip does nothing either.
_HARMLESS_WRAPPERS = {
    "gymnasium": {
        *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"),
        *("OrderEnforcing", "PassiveEnvChecker", "ClipAction"),
    },
    "stable_baselines3": {"Monitor"},
    "minari": {"DataCollector", "DataCollectorV0"},
}
_ATARI_PREPROCESSING = "AtariPreprocessing"
_FRAME_STACKS = ("FrameStackObservation", "FrameStack")
_STANDARD_FRAME_CAP = 108_000


def with_recorded(origin: Origin, stated: dict[str, Any]) -> Origin:
    """Adds the environment of `stated`, an `EnvSpec` as JSON. Nothing that it names is imported."""
    wrappers = [each for each in stated.get("additional_wrappers") or () if not _is_harmless(each)]
    if is_atari(stated):
        return _with_atari(origin, stated, wrappers)
    environment = known_environment(Environment(stated["id"]))
    if not environment:
        return _noting(origin, f"The data was recorded in {stated['id']}, which is not registered here.")
    registered = environment.registration()
    kwargs = {key: value for key, value in stated["kwargs"].items() if value != registered.kwargs.get(key)}
    kwargs.pop("render_mode", None)
    limit = stated["max_episode_steps"]
    origin = dataclasses.replace(
        origin,
        environment=Environment(stated["id"], kwargs),
        max_steps=None if limit == registered.max_episode_steps else limit,
    )
    if limit is None and registered.max_episode_steps:
        origin = _noting(origin, f"The data was recorded without {stated['id']}'s limit on an episode's steps.")
    return _lacking(origin, [each["name"] for each in wrappers])


def is_atari(stated: dict[str, Any]) -> bool:
    return str(stated.get("entry_point")).endswith(":AtariEnv")


def has_frame_stacks(stated: dict[str, Any]) -> bool:
    return any(each["name"] in _FRAME_STACKS for each in stated.get("additional_wrappers") or ())


def _is_harmless(wrapper: dict[str, Any]) -> bool:
    library = wrapper["entry_point"].partition(".")[0]
    return wrapper["name"] in _HARMLESS_WRAPPERS.get(library, ())


def _with_atari(origin: Origin, stated: dict[str, Any], wrappers: list[dict[str, Any]]) -> Origin:
    """Any id of a game, old or new, is that game under the `Atari` settings that its arguments amount to."""
    kwargs = stated["kwargs"]
    games = {each.kwargs.get("game"): name for name, each in gymnasium.registry.items() if name.startswith("ALE/")}
    if kwargs.get("game") not in games or kwargs.get("obs_type") == "ram" or kwargs.get("continuous"):
        return _noting(origin, f"The data was recorded in a form of {stated['id']} that cannot be played here.")

    frame_skip = kwargs.get("frameskip", Atari.frame_skip)
    if isinstance(frame_skip, list):
        low, high = frame_skip
        frame_skip = (low + high - 1) // 2
        origin = _noting(origin, f"The data skips {low} to {high - 1} frames at random. Evaluation skips {frame_skip}.")
    atari = Atari(
        sticky_action_probability=kwargs.get("repeat_action_probability", Atari.sticky_action_probability),
        full_action_space=kwargs.get("full_action_space", False),
        frame_skip=frame_skip,
        mode=kwargs.get("mode"),
        difficulty=kwargs.get("difficulty"),
    )
    lacking = [each["name"] for each in wrappers if each["name"] not in (_ATARI_PREPROCESSING, *_FRAME_STACKS)]
    options = next((each["kwargs"] for each in wrappers if each["name"] == _ATARI_PREPROCESSING), None)
    if options is None:
        origin = _noting(origin, "The data has single screens. Evaluation shows the brighter of a step's last two.")
    elif options["grayscale_obs"] and not options["scale_obs"] and isinstance(options["screen_size"], int):
        atari = dataclasses.replace(
            atari,
            noop_max=options["noop_max"],
            frame_skip=frame_skip * options["frame_skip"],
            screen_size=options["screen_size"],
            terminal_on_life_loss=options["terminal_on_life_loss"],
        )
        if atari.terminal_on_life_loss:
            origin = _noting(origin, "The data's episodes end with a life. Evaluation scores whole games.")
    else:
        lacking.append(f"{_ATARI_PREPROCESSING} for other frames than grey squares of bytes")

    # Both limits apply beneath the preprocessing, so they count the emulator's frames and its steps.
    caps = [stated["max_episode_steps"] * frame_skip] if stated["max_episode_steps"] else []
    if kwargs.get("max_num_frames_per_episode"):
        caps.append(kwargs["max_num_frames_per_episode"])
    frames = min(caps, default=_STANDARD_FRAME_CAP)
    is_standard = (frames, atari.frame_skip) == (_STANDARD_FRAME_CAP, Atari.frame_skip)
    origin = dataclasses.replace(
        origin,
        environment=Environment(games[kwargs["game"]], atari=atari),
        max_steps=None if is_standard else max(frames // atari.frame_skip, 1),
    )
    return _lacking(origin, lacking)


def _lacking(origin: Origin, wrappers: list[str]) -> Origin:
    if not wrappers:
        return origin
    assert origin.environment
    note = (
        f"The data was recorded in {origin.environment.name} under the wrapper(s) {listed(wrappers)}, which are not "
        "restored from a file. To evaluate with them, name the environment and bind Environment.wrappers."
    )
    return _noting(dataclasses.replace(origin, lacks_wrappers=True), note)


def _noting(origin: Origin, note: str) -> Origin:
    return dataclasses.replace(origin, notes=(*origin.notes, note))
