"""One network on one batch of states: the torso runs once, however many outputs are asked for."""

import functools
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
from jax import Array

from munchausen.agents.value.augmentation import Augmentation, augment
from munchausen.losses import Head, Prediction
from munchausen.networks import QNetwork, variables
from munchausen.replay import History
from munchausen.spec import Tree, expect_shape


@runtime_checkable
class ImplicitHead(Protocol):
    """A head that has these fields gets outputs at fractions that are drawn afresh, as `ImplicitQuantile` does."""

    num_tau_samples: int
    num_tau_prime_samples: int
    num_quantile_samples: int
    quantile_embedding_dim: int


class Forward:
    """The features of encoded `inputs` under `params`, and what a head reads from them.

    It is built and used under jit. Each value is computed once, and only if something reads it.

    Args:
        network: The Q-network.
        head: Reads the network's outputs.
        params: The network's parameters.
        inputs: What `network.encode` made of a batch of states.
        key: For noisy layers, dropout and an implicit head's fractions.
        noisy: Whether noisy layers draw their noise.
        is_target: Whether an implicit head draws the target's number of fractions.
        training: Whether dropout is on and batch norm takes the batch's own statistics.
        history: What a recurrent network knows before these states.
        augmentation: The agent's, for `on_states`.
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
        training: bool = False,
        history: History | None = None,
        augmentation: Augmentation | None = None,
    ) -> None:
        self.network = network
        self.params = params
        self.inputs = inputs
        self._head = head
        self._history = history
        self._augmentation = augmentation
        self._cast_params = network.cast(params)
        self._torso_key, self._noise_key, self._prediction_key, self._q_key = jax.random.split(key, 4)
        self._mode: dict[str, Any] = {"noisy": noisy, "is_target": is_target, "training": training}

    def on(self, inputs: Tree, key: Array) -> "Forward":
        """A further pass of the same parameters, on other encoded inputs."""
        return Forward(
            self.network, self._head, self.params, inputs, key, augmentation=self._augmentation, **self._mode
        )

    def on_states(self, states: Tree, key: Array) -> "Forward":
        """A further pass on raw states [batch, stack, ...], which are encoded and augmented as a batch's are."""
        inputs = self.network.encode(states)
        augmentation_key, key = jax.random.split(key)
        return self.on(augment(self._augmentation, inputs, augmentation_key) if self._augmentation else inputs, key)

    @functools.cached_property
    def features(self) -> Array:
        """The torso's output [batch, d], or a recurrent network's new state."""
        return self._apply("features", self._cast_params, self._torso_key, self.inputs, self._history)[0]

    @functools.cached_property
    def prediction(self) -> Prediction:
        """The outputs [batch, actions, n] that enter a loss."""
        fractions = self._prediction_fractions()
        return Prediction(self._outputs(fractions), fractions)

    @functools.cached_property
    def q_values(self) -> Array:
        """Expected returns [batch, actions]. An implicit head draws fractions of its own for them."""
        head = self._head
        if isinstance(head, ImplicitHead):
            outputs = self._outputs(jax.random.uniform(self._q_key, (len(self.features), head.num_quantile_samples)))
        else:
            outputs = self.prediction.outputs
        return expect_shape(head, "Q-values [batch, actions]", head.q_values(outputs), outputs.shape[:2])

    def updated_variables(self) -> Tree:
        """The network's variables, such as batch norm's statistics, after this batch: a dict to merge into `params`."""
        if variables.VARIABLES not in self.params:
            return {}
        features, params = self._apply("features", self._cast_params, self._torso_key, self.inputs, self._history)
        _, params = self._apply("outputs", params, self._noise_key, features, self._prediction_fractions())
        return {variables.VARIABLES: params[variables.VARIABLES]}

    def _prediction_fractions(self) -> Array | None:
        head = self._head
        if not isinstance(head, ImplicitHead):
            return None
        count = head.num_tau_prime_samples if self._mode["is_target"] else head.num_tau_samples
        return jax.random.uniform(self._prediction_key, (len(self.features), count))

    def _outputs(self, fractions: Array | None) -> Array:
        return self._apply("outputs", self._cast_params, self._noise_key, self.features, fractions)[0]

    def _apply(self, method: str, params: Tree, key: Array, *inputs: Any) -> tuple[Any, Tree]:
        return variables.apply(
            self.network,
            params,
            *inputs,
            method=method,
            training_key=key if self._mode["training"] else None,
            noise_key=key if self._mode["noisy"] else None,
        )


class Passes(NamedTuple):
    """Each set of parameters on a batch's states and next states. Only the online ones carry a gradient."""

    online: Forward
    online_next: Forward
    target: Forward
    target_next: Forward
