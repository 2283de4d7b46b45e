"""One network on one batch of states: the torso runs once, however many outputs are asked for."""

import functools
from typing import Any, NamedTuple

import jax
from jax import Array

from munchausen.errors import InputError
from munchausen.losses import Head, ImplicitQuantile, Prediction
from munchausen.networks import ConvNet, Impala, Mlp, QNetwork
from munchausen.spec import Tree, expect_shape


class Forward:
    """The features of encoded `inputs` under `params`, and what a head reads from them.

    Built and used under jit. Each value is computed once, and only if something reads it.
    """

    def __init__(
        self,
        network: QNetwork,
        head: Head,
        params: Tree,
        inputs: Tree,
        key: Array,
        *,
        noisy: bool,
        is_target: bool = False,
    ) -> None:
        self.network, self.params, self.inputs = network, params, inputs
        self._head, self._params = head, network.cast(params)
        self._torso_key, self._noise_key, self._prediction_key, self._q_key = jax.random.split(key, 4)
        self._noisy, self._is_target = noisy, is_target

    def on(self, inputs: Tree, key: Array) -> "Forward":
        """A further pass of the same parameters, on other encoded inputs."""
        return Forward(self.network, self._head, self.params, inputs, key, noisy=self._noisy, is_target=self._is_target)

    @functools.cached_property
    def features(self) -> Array:
        """The torso's output [batch, d]."""
        return self._apply("features", self._torso_key, self.inputs)

    @functools.cached_property
    def prediction(self) -> Prediction:
        """The outputs [batch, actions, n] that enter a loss."""
        head = self._head
        if not isinstance(head, ImplicitQuantile):
            return Prediction(self._apply("outputs", self._noise_key, self.features))
        count = head.num_tau_prime_samples if self._is_target else head.num_tau_samples
        return self._at_fractions(count, self._prediction_key)

    @functools.cached_property
    def q_values(self) -> Array:
        """Expected returns [batch, actions]. An implicit head draws fractions of its own for them."""
        head = self._head
        if isinstance(head, ImplicitQuantile):
            return head.q_values(self._at_fractions(head.num_quantile_samples, self._q_key).outputs)
        outputs = self.prediction.outputs
        return expect_shape(head, "Q-values [batch, actions]", head.q_values(outputs), outputs.shape[:2])

    def _at_fractions(self, count: int, key: Array) -> Prediction:
        fractions = jax.random.uniform(key, (len(self.features), count))
        return Prediction(self._apply("outputs", self._noise_key, self.features, fractions), fractions)

    def _apply(self, method: str, key: Array, *inputs: Any) -> Any:
        rngs = {"noise": key} if self._noisy else {}
        return self.network.apply({"params": self._params}, *inputs, method=method, rngs=rngs)


class Passes(NamedTuple):
    """Each set of parameters on a batch's states and next states. Only the online ones carry a gradient."""

    online: Forward
    online_next: Forward
    target: Forward
    target_next: Forward


def example_arguments(network: QNetwork, stacks: Tree) -> tuple[Tree, Array | None]:
    """What the whole network is called with: an implicit one also needs a fraction, here the median's."""
    count = len(jax.tree.leaves(stacks)[0])
    return stacks, None if network.embedding_dim is None else jax.numpy.full((count, 1), 0.5)


def init_params(network: QNetwork, key: Array) -> Tree:
    """Fresh parameters."""
    arguments = example_arguments(network, network.spec.zeros(1, network.stack_size))
    variables = network.clone(compute_dtype="float32").init(key, *arguments)
    return only_params(variables, f"{type(network.torso).__name__} or {type(network.hidden).__name__}")


def param_shapes(network: QNetwork) -> Tree:
    return jax.eval_shape(lambda: init_params(network, jax.random.key(0)))


def has_own_convolutions(actor: Any) -> bool:
    """Whether a part of the user's may hold a convolution, as its actor has a kernel with more than two axes."""
    parts = [getattr(actor.network, name, None) for name in ("encoder", "torso")]
    if all(isinstance(part, ConvNet | Impala | Mlp | None) for part in parts):
        return False
    return any(leaf.ndim > 2 for leaf in jax.tree.leaves(actor.param_shapes()))


def only_params(variables: Tree, owner: str) -> Tree:
    if others := variables.keys() - {"params"}:
        raise InputError(f"{owner} has variables in {sorted(others)}, as batch norm does. Only parameters are trained.")
    return variables.get("params", {})
