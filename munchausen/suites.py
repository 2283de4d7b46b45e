"""Named sets of environments, and the published scores that normalise returns on Atari and D4RL."""

# (random, human): Wang et al. 2016, as tabulated in DeepMind's dqn_zoo.
ATARI_SCORES = {
    "Alien": (227.8, 7127.7),
    "Amidar": (5.8, 1719.5),
    "Assault": (222.4, 742.0),
    "Asterix": (210.0, 8503.3),
    "Asteroids": (719.1, 47388.7),
    "Atlantis": (12850.0, 29028.1),
    "BankHeist": (14.2, 753.1),
    "BattleZone": (2360.0, 37187.5),
    "BeamRider": (363.9, 16926.5),
    "Berzerk": (123.7, 2630.4),
    "Bowling": (23.1, 160.7),
    "Boxing": (0.1, 12.1),
    "Breakout": (1.7, 30.5),
    "Centipede": (2090.9, 12017.0),
    "ChopperCommand": (811.0, 7387.8),
    "CrazyClimber": (10780.5, 35829.4),
    "Defender": (2874.5, 18688.9),
    "DemonAttack": (152.1, 1971.0),
    "DoubleDunk": (-18.6, -16.4),
    "Enduro": (0.0, 860.5),
    "FishingDerby": (-91.7, -38.7),
    "Freeway": (0.0, 29.6),
    "Frostbite": (65.2, 4334.7),
    "Gopher": (257.6, 2412.5),
    "Gravitar": (173.0, 3351.4),
    "Hero": (1027.0, 30826.4),
    "IceHockey": (-11.2, 0.9),
    "Jamesbond": (29.0, 302.8),
    "Kangaroo": (52.0, 3035.0),
    "Krull": (1598.0, 2665.5),
    "KungFuMaster": (258.5, 22736.3),
    "MontezumaRevenge": (0.0, 4753.3),
    "MsPacman": (307.3, 6951.6),
    "NameThisGame": (2292.3, 8049.0),
    "Phoenix": (761.4, 7242.6),
    "Pitfall": (-229.4, 6463.7),
    "Pong": (-20.7, 14.6),
    "PrivateEye": (24.9, 69571.3),
    "Qbert": (163.9, 13455.0),
    "Riverraid": (1338.5, 17118.0),
    "RoadRunner": (11.5, 7845.0),
    "Robotank": (2.2, 11.9),
    "Seaquest": (68.4, 42054.7),
    "Skiing": (-17098.1, -4336.9),
    "Solaris": (1236.3, 12326.7),
    "SpaceInvaders": (148.0, 1668.7),
    "StarGunner": (664.0, 10250.0),
    "Surround": (-10.0, 6.5),
    "Tennis": (-23.8, -8.3),
    "TimePilot": (3568.0, 5229.2),
    "Tutankham": (11.4, 167.6),
    "UpNDown": (533.4, 11693.2),
    "Venture": (0.0, 1187.5),
    "VideoPinball": (16256.9, 17667.9),
    "WizardOfWor": (563.5, 4756.5),
    "YarsRevenge": (3092.9, 54576.9),
    "Zaxxon": (32.5, 9173.3),
}

# (random, expert): Fu et al. 2020.
D4RL_SCORES = {"HalfCheetah": (-280.178953, 12135.0), "Hopper": (-20.272305, 3234.3), "Walker2d": (1.629008, 4592.3)}

_WITHOUT_SCORES = ("AirRaid", "Carnival", "ElevatorAction", "JourneyEscape", "Pooyan")
_ATARI_60 = sorted({*ATARI_SCORES, *_WITHOUT_SCORES} - {"Defender", "Surround"})
_ATARI_100K = """Alien Amidar Assault Asterix BankHeist BattleZone Boxing Breakout ChopperCommand CrazyClimber
DemonAttack Freeway Frostbite Gopher Hero Jamesbond Kangaroo Krull KungFuMaster MsPacman Pong PrivateEye Qbert
RoadRunner Seaquest UpNDown"""
_ATARI_5 = "BattleZone DoubleDunk NameThisGame Phoenix Qbert"  # Aitchison et al. 2023
_MINATAR = "Asterix Breakout Freeway Seaquest SpaceInvaders"

_GAMES = {
    "atari60": _ATARI_60,
    "atari57": [*ATARI_SCORES],
    "atari100k": _ATARI_100K.split(),
    "atari5": _ATARI_5.split(),
}
SUITES = {name: [f"ALE/{game}-v5" for game in games] for name, games in _GAMES.items()} | {
    "minatar": [f"MinAtar/{game}-v1" for game in _MINATAR.split()],
    "classic": ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3"],
    "control": [
        *("CartPole-v1", "Acrobot-v1", "MountainCar-v0", "LunarLander-v3", "FrozenLake-v1", "Taxi-v4"),
        *(f"munchausen/{task}-v0" for task in ("Inventory", "Heating", "Maintenance")),
    ],
}


def atari_scores(env: str) -> tuple[float, float] | None:
    """The random and the human score of an environment, if it is a game that has them."""
    return ATARI_SCORES.get(env.removeprefix("ALE/").removesuffix("-v5")) if env.startswith("ALE/") else None


def reference_scores(env: str) -> tuple[str, tuple[float, float]] | None:
    """The name of the table that normalises an environment's returns, and the returns that count as 0 and 100."""
    if scores := atari_scores(env):
        return "human", scores
    task, _, version = env.rpartition("-v")
    return ("D4RL", D4RL_SCORES[task]) if task in D4RL_SCORES and version.isdigit() else None
