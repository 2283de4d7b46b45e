"""Munchausen value iteration and its relatives on small MDPs, in float64. Vieillard et al. 2020, section 3."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import scipy.special
from matplotlib.figure import Figure

from munchausen.analysis import drawing


@dataclasses.dataclass(frozen=True)
class Mdp:
    """A finite MDP, with `transitions` [states, actions, states], `rewards` [states, actions] and discount `gamma`."""

    transitions: np.ndarray
    rewards: np.ndarray
    gamma: float

    @classmethod
    def random(cls, seed: int, states: int = 30, actions: int = 4, branching: int = 4, gamma: float = 0.9) -> "Mdp":
        """A Garnet: each action leads to `branching` random states, and pays a reward in [0, 1)."""
        rng = np.random.default_rng(seed)
        branching = min(branching, states)
        chances = np.zeros((states, actions, states))
        chances[..., :branching] = rng.dirichlet(np.ones(branching), (states, actions))
        return cls(rng.permuted(chances, axis=-1), rng.random((states, actions)), gamma)

    def expect(self, values: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """The next state's value [states, actions]: exactly, or with `rng` at one sampled next state."""
        if rng is None:
            return self.transitions @ values
        draws = rng.random((*self.rewards.shape, 1))
        return values[(draws < self.transitions.cumsum(-1)).argmax(-1)]

    def value_of(self, policy: np.ndarray) -> np.ndarray:
        """The value [states] of a policy [states, actions]."""
        moves = np.einsum("sa,sat->st", policy, self.transitions)
        return np.linalg.solve(np.eye(len(moves)) - self.gamma * moves, (policy * self.rewards).sum(1))

    def best_values(self) -> np.ndarray:
        """v* [states], by policy iteration."""
        values = self.value_of(policy_of(self.rewards, 0))
        while True:
            q = self.rewards + self.gamma * self.expect(values)
            improved = self.value_of(policy_of(q, 0))
            if not improved.sum() > values.sum():
                return values
            values = improved


def soft_value(q: np.ndarray, tau: float) -> np.ndarray:
    """τ logsumexp(q / τ) [...] over the actions of `q` [..., actions], which is the maximum at τ = 0."""
    return tau * scipy.special.logsumexp(q / tau, axis=-1) if tau else q.max(-1)


def policy_of(q: np.ndarray, tau: float) -> np.ndarray:
    """softmax(q / τ) [..., actions], which is greedy at τ = 0."""
    return scipy.special.softmax(q / tau, axis=-1) if tau else np.eye(q.shape[-1])[q.argmax(-1)]


def munchausen_vi(
    mdp: Mdp, alpha: float, tau: float, clip_value_min: float | None = None, rng: np.random.Generator | None = None
) -> Iterator[np.ndarray]:
    """q₀ = 0, q₁, …, with qₖ₊₁ = r + α clip(τ ln π, l₀, 0) + γ P (τ logsumexp(qₖ / τ)) and π = softmax(qₖ / τ).

    Args:
        mdp: The problem to solve.
        alpha, tau: α = 0 gives soft value iteration, τ = 0 advantage learning, and both give value iteration.
        clip_value_min: l₀. None removes the clip.
        rng: If given, each backup uses one sampled next state in place of the expectation.

    Yields:
        Each qₖ [states, actions], without end.
    """
    q = np.zeros_like(mdp.rewards)
    while True:
        yield q
        values = soft_value(q, tau)
        q = mdp.rewards + alpha * np.clip(q - values[:, None], clip_value_min, 0) + mdp.gamma * mdp.expect(values, rng)


def mirror_descent_vi(mdp: Mdp, kl: float, entropy: float) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """ln πₖ and hₖ, where each policy maximises ⟨π, h⟩ − kl · KL(π ‖ the last) + entropy · H(π). Geist et al. 2019.

    Args:
        mdp: The problem to solve.
        kl, entropy: The weights of the two regularisers. `munchausen_vi` has kl = α τ and entropy = (1 − α) τ.

    Yields:
        ln πₖ and hₖ, each [states, actions], without end. π₀ is uniform and h₀ = −kl · ln π₀, as in `munchausen_vi`.
    """
    log_policy = np.full_like(mdp.rewards, -np.log(mdp.rewards.shape[1]))
    h = -kl * log_policy
    while True:
        yield log_policy, h
        before = log_policy
        log_policy = scipy.special.log_softmax((h + kl * log_policy) / (kl + entropy), axis=-1)
        gains = h - kl * (log_policy - before) - entropy * log_policy
        h = mdp.rewards + mdp.gamma * mdp.expect((np.exp(log_policy) * gains).sum(-1))


def after(iterates: Iterator[np.ndarray], iterations: int = 1_500) -> np.ndarray:
    """The iterate after so many `iterations`. The default is enough to converge at γ = 0.9 and α ≤ 0.9."""
    return next(itertools.islice(iterates, iterations, None))


def regrets(mdp: Mdp, alpha: float, tau: float, iterations: int, seed: int = 0) -> np.ndarray:
    """The value that `munchausen_vi`'s greedy policies lose, when each backup sees one sampled next state.

    Args:
        mdp, alpha, tau: As in `munchausen_vi`.
        iterations: How many iterates to evaluate.
        seed: Of the sampled next states.

    Returns:
        The mean over states of v* − vᵖ, for the greedy policy p of each iterate [iterations].
    """
    best = mdp.best_values()
    iterates = munchausen_vi(mdp, alpha, tau, rng=np.random.default_rng(seed))
    return np.array([(best - mdp.value_of(policy_of(q, 0))).mean() for q in itertools.islice(iterates, iterations)])


@drawing.styled
def plot_error_averaging(mdps: int = 20, iterations: int = 1_000, tau: float = 0.03) -> Figure:
    """Plots `regrets` against iterations: value iteration's stay large, and Munchausen's fall as α nears 1.

    Args:
        mdps: How many random MDPs to average over.
        iterations: The length of each curve.
        tau: Munchausen's temperature.
    """
    figure = drawing.ShownFigure((6.5, 3.8), layout="constrained")
    panel = figure.subplots()
    problems = [Mdp.random(seed) for seed in range(mdps)]
    schemes = {"Value iteration": (0, 0), "Munchausen, α = 0.9": (0.9, tau), "Munchausen, α = 1": (1, tau)}
    for colour, (label, (alpha, temperature)) in zip(drawing.COLOURS, schemes.items(), strict=False):
        curves = [regrets(mdp, alpha, temperature, iterations, seed) for seed, mdp in enumerate(problems)]
        panel.loglog(np.arange(1, iterations), np.mean(curves, axis=0)[1:], label=label, color=colour, linewidth=1.2)
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter(lambda value, _: f"{value:,g}")
    panel.set(xlabel="Iteration", ylabel=f"Value lost by the greedy policy, mean of {mdps} MDPs")
    panel.legend(frameon=False)
    return figure
