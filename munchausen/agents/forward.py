"""One network on one batch of states: the torso runs once, however many outputs are asked for."""

from typing import Any

import jax
from jax import Array

from munchausen.losses import Head, ImplicitQuantile, Prediction
from munchausen.networks import QNetwork
from munchausen.spec import Tree


class Forward:
    """The features of `states` under `params`, and what a head reads from them.

    Built and used under jit, where anything that is not read is not computed.
    """

    def __init__(self, network: QNetwork, head: Head, params: Tree, states: Tree, key: Array, noisy: bool) -> None:
        self._network, self._head, self._params = network, head, network.cast(params)
        torso_key, self._noise_key, self._prediction_key, self._q_key = jax.random.split(key, 4)
        self._noisy = noisy
        self.features = self._apply("features", torso_key, states)

    def predict(self, *, as_target: bool = False) -> Prediction:
        """The outputs that enter a loss."""
        head = self._head
        if not isinstance(head, ImplicitQuantile):
            return Prediction(self._apply("outputs", self._noise_key, self.features))
        return self._at_fractions(
            head.num_tau_prime_samples if as_target else head.num_tau_samples, self._prediction_key
        )

    def q_values(self) -> Array:
        """Expected returns [batch, actions]. An implicit head draws fractions of its own for them."""
        head = self._head
        if isinstance(head, ImplicitQuantile):
            return head.q_values(self._at_fractions(head.num_quantile_samples, self._q_key).outputs)
        return head.q_values(self.predict().outputs)

    def _at_fractions(self, count: int, key: Array) -> Prediction:
        fractions = jax.random.uniform(key, (len(self.features), count))
        return Prediction(self._apply("outputs", self._noise_key, self.features, fractions), fractions)

    def _apply(self, method: str, key: Array, *inputs: Any) -> Any:
        rngs = {"noise": key} if self._noisy else {}
        return self._network.apply({"params": self._params}, *inputs, method=method, rngs=rngs)


def init_params(network: QNetwork, key: Array) -> Tree:
    """Fresh parameters."""
    fractions = None if network.embedding_dim is None else jax.numpy.zeros((1, 1))
    full_precision = network.clone(compute_dtype="float32")
    return full_precision.init(key, network.spec.zeros(1, network.stack_size), fractions)["params"]
