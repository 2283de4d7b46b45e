"""The fastest that this machine could train an agent, from what it manages on two ideal workloads.

One is a large float32 matrix product, for the agent's arithmetic. The other streams arrays through memory, for
Adam, which reads four numbers and writes three for each parameter. The emulator and all else are taken as free.
"""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

_SIDE, _STREAM = 2048, 1 << 24


@dataclasses.dataclass(frozen=True)
class Limit:
    parameters: int
    flops_per_step: float
    bytes_per_step: float
    multiply: Callable[[], Any]
    stream: Callable[[], Any]

    def rate(self, seconds: float) -> float:
        """Agent steps a second."""
        flops = 2 * _SIDE**3 * _calls_per_second(self.multiply, seconds / 4)
        bandwidth = 7 * 4 * _STREAM * _calls_per_second(self.stream, seconds / 4)
        return 1 / (self.flops_per_step / flops + self.bytes_per_step / bandwidth)


def limit(agent: str, env: str) -> Limit:
    import jax
    import jax.numpy as jnp
    import numpy as np

    from munchausen.agents import Clock, Learner
    from munchausen.config.isolation import isolated
    from munchausen.config.online import resolve_online
    from munchausen.replay import Steps

    with isolated():
        experiment = resolve_online(agent, env).experiment
    parts, spec, size = experiment.agent, experiment.environment.open(1).spec, experiment.replay.batch_size
    learner, actor, key = Learner(parts, spec), parts.actor(spec), jax.random.key(0)
    state, stacks, ones = (
        jax.eval_shape(learner.init, key),
        spec.zeros(size, parts.stack_size),
        np.ones(size, np.float32),
    )
    times = (size, learner.window.length)
    flags = np.ones(times, bool)
    batch = Steps(stacks, np.zeros(times, np.int32), np.ones(times, np.float32), ~flags, flags, stacks, ones)
    update = jax.jit(learner.update).lower(state, batch, Clock(), key).cost_analysis()["flops"]
    act = jax.jit(lambda *inputs: actor.q_values(*inputs, 0)).lower(state.params, stacks).cost_analysis()["flops"]
    count = sum(leaf.size for leaf in jax.tree.leaves(state.params))

    matrix, product = jnp.ones((_SIDE, _SIDE)), jax.jit(jnp.matmul)
    gradient, arrays = jnp.ones(_STREAM), [[jnp.ones(_STREAM) for _ in range(3)]]
    step = jax.jit(lambda arrays, gradient: [array * gradient for array in arrays], donate_argnums=0)

    def stream() -> None:
        arrays.append(jax.block_until_ready(step(arrays.pop(), gradient)))

    period = parts.update_period
    return Limit(
        count,
        update / period + act / size,
        7 * 4 * count / period,
        lambda: product(matrix, matrix).block_until_ready(),
        stream,
    )


def _calls_per_second(call: Callable[[], Any], seconds: float) -> float:
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        call()
        count += 1
    return count / (time.perf_counter() - start)
