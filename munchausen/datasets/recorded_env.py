"""Restores the environment that a data set was recorded in, without running any code that the data names.

Whatever cannot be restored is said in the notes of the data set's `Origin`.
"""

import dataclasses
from typing import Any

import gymnasium

from munchausen.datasets.episodes import Origin
from munchausen.envs import Atari, Environment
from munchausen.errors import InputError, listed
from munchausen.redaction import placeholder
from munchausen.storage.descriptions import rebuild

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


def with_env_spec(origin: Origin, env_spec: dict[str, Any]) -> Origin:
    """Adds to `origin` the environment in `env_spec`, which is a Gymnasium `EnvSpec` as JSON."""
    wrappers = [each for each in env_spec.get("additional_wrappers") or () if not _is_harmless(each)]
    if is_atari(env_spec):
        return _with_atari(origin, env_spec, wrappers)
    environment = known_environment(Environment(env_spec["id"]))
    if not environment:
        return _with_note(origin, f"The data was recorded in {env_spec['id']}, which is not registered here.")
    registered = environment.registration()
    kwargs = {key: value for key, value in env_spec["kwargs"].items() if value != registered.kwargs.get(key)}
    kwargs.pop("render_mode", None)
    limit = env_spec["max_episode_steps"]
    origin = dataclasses.replace(
        origin,
        environment=Environment(env_spec["id"], kwargs),
        max_steps=None if limit == registered.max_episode_steps else limit,
    )
    if limit is None and registered.max_episode_steps:
        origin = _with_note(origin, f"The data was recorded without {env_spec['id']}'s limit on an episode's steps.")
    return _with_missing_wrappers(origin, [each["name"] for each in wrappers])


def is_atari(env_spec: dict[str, Any]) -> bool:
    return str(env_spec.get("entry_point")).endswith(":AtariEnv")


def has_frame_stacks(env_spec: dict[str, Any]) -> bool:
    return any(each["name"] in _FRAME_STACKS for each in env_spec.get("additional_wrappers") or ())


def _is_harmless(wrapper: dict[str, Any]) -> bool:
    library = wrapper["entry_point"].partition(".")[0]
    return wrapper["name"] in _HARMLESS_WRAPPERS.get(library, ())


def _with_atari(origin: Origin, env_spec: dict[str, Any], wrappers: list[dict[str, Any]]) -> Origin:
    """Translates any id of a game, with its arguments and wrappers, into the ALE/ id and `Atari` settings."""
    kwargs = env_spec["kwargs"]
    games = {each.kwargs.get("game"): name for name, each in gymnasium.registry.items() if name.startswith("ALE/")}
    if kwargs.get("game") not in games or kwargs.get("obs_type") == "ram" or kwargs.get("continuous"):
        return _with_note(origin, f"The data was recorded in a form of {env_spec['id']} that cannot be played here.")

    frame_skip = kwargs.get("frameskip", Atari.frame_skip)
    if isinstance(frame_skip, list):
        low, high = frame_skip
        frame_skip = (low + high - 1) // 2
        origin = _with_note(
            origin, f"The data skips {low} to {high - 1} frames at random. Evaluation skips {frame_skip}."
        )
    atari = Atari(
        sticky_action_probability=kwargs.get("repeat_action_probability", Atari.sticky_action_probability),
        full_action_space=kwargs.get("full_action_space", False),
        frame_skip=frame_skip,
        mode=kwargs.get("mode"),
        difficulty=kwargs.get("difficulty"),
    )
    missing = [each["name"] for each in wrappers if each["name"] not in (_ATARI_PREPROCESSING, *_FRAME_STACKS)]
    options = next((each["kwargs"] for each in wrappers if each["name"] == _ATARI_PREPROCESSING), None)
    if options is None:
        origin = _with_note(origin, "The data has single screens. Evaluation shows the brighter of a step's last two.")
    elif options["grayscale_obs"] and not options["scale_obs"] and isinstance(options["screen_size"], int):
        atari = dataclasses.replace(
            atari,
            noop_max=options["noop_max"],
            frame_skip=frame_skip * options["frame_skip"],
            screen_size=options["screen_size"],
            terminal_on_life_loss=options["terminal_on_life_loss"],
        )
        if atari.terminal_on_life_loss:
            origin = _with_note(origin, "The data's episodes end with a life. Evaluation scores whole games.")
    else:
        missing.append(f"{_ATARI_PREPROCESSING} for other frames than grey squares of bytes")

    # Both limits apply beneath the preprocessing, so they count the emulator's frames and its steps.
    caps = [env_spec["max_episode_steps"] * frame_skip] if env_spec["max_episode_steps"] else []
    if kwargs.get("max_num_frames_per_episode"):
        caps.append(kwargs["max_num_frames_per_episode"])
    frames = min(caps, default=_STANDARD_FRAME_CAP)
    is_standard = (frames, atari.frame_skip) == (_STANDARD_FRAME_CAP, Atari.frame_skip)
    origin = dataclasses.replace(
        origin,
        environment=Environment(games[kwargs["game"]], atari=atari),
        max_steps=None if is_standard else max(frames // atari.frame_skip, 1),
    )
    return _with_missing_wrappers(origin, missing)


def _with_missing_wrappers(origin: Origin, wrappers: list[str]) -> Origin:
    if not wrappers:
        return origin
    assert origin.environment
    note = (
        f"The data was recorded in {origin.environment.name} under the wrapper(s) {listed(wrappers)}, which are not "
        "restored from a file. To evaluate with them, name the environment and bind Environment.wrappers."
    )
    return _with_note(dataclasses.replace(origin, lacks_wrappers=True), note)


def _with_note(origin: Origin, note: str) -> Origin:
    return dataclasses.replace(origin, notes=(*origin.notes, note))


def known_environment(description: Any) -> Environment | None:
    """An environment, given as itself or as a description, if it is registered here and needs no user code."""
    try:
        environment = rebuild(description)
        if not (environment and environment.is_plain):
            return None
        environment.check_known()
        return environment
    except InputError:
        return None


def own_environment(description: Any) -> Environment | None:
    """A described environment's id and settings, without its wrappers. It must never be opened as it is."""
    if not description or not isinstance(description["fields"]["id"], str):
        return None
    try:
        return rebuild(description | {"fields": description["fields"] | {"wrappers": []}}, withheld=placeholder)
    except InputError:  # Its arguments may be code.
        return None
