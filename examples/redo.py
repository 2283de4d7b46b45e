"""A hook: ReDo, which recycles dormant neurons. Sokar et al. 2023."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from munchausen.agents import HookTools, LearnerState


@dataclasses.dataclass(frozen=True)
class Redo:
    """A neuron is dormant if its mean activation is at most `threshold` times its layer's."""

    period: int = 1_000
    threshold: float = 0.1
    batch_size: int = 64

    def __call__(self, state: LearnerState, own: tuple, tools: HookTools) -> tuple[LearnerState, tuple, dict]:
        outputs = tools.activations(state.params, tools.sample(self.batch_size).state)
        params, fresh = (flatten_dict(each, sep="/") for each in (state.params, tools.fresh_params(tools.key)))
        others = [name for name in params if name.endswith(("/scale", "_sigma", "value/bias", "embedding/bias"))]
        assert not others, f"This ReDo needs a plain chain of layers, without norms, noise or branches: {others}"
        touched, dormant = dict.fromkeys(params, False), []
        for layer, following in itertools.pairwise(name for name in outputs if f"{name}/kernel" in params):
            activity = jax.nn.relu(outputs[layer]).reshape(-1, outputs[layer].shape[-1]).mean(0)
            dormant.append(asleep := activity <= self.threshold * activity.mean())
            # Its incoming weights start afresh, and its outgoing ones at 0, so that the output barely changes.
            for name in (f"{layer}/kernel", f"{layer}/bias"):
                params[name], touched[name] = jnp.where(asleep, fresh[name], params[name]), touched[name] | asleep
            name = f"{following}/kernel"
            rows = jnp.resize(asleep, params[name].shape[-2])[:, None]  # A flattened image repeats its channels.
            params[name], touched[name] = jnp.where(rows, 0, params[name]), rows

        def forget(moment: str) -> dict:
            moments = optax.tree.get(state.optimizer_state, moment)
            return jax.tree.map(lambda mask, old: jnp.where(mask, 0, old), unflatten_dict(touched, sep="/"), moments)

        optimizer_state = optax.tree.set(state.optimizer_state, mu=forget("mu"), nu=forget("nu"))
        state = state._replace(params=unflatten_dict(params, sep="/"), optimizer_state=optimizer_state)
        return state, own, {"dormant_share": jnp.concatenate(dormant)}
