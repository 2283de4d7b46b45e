"""A policy as an ONNX model, which runs without JAX and without this library."""

import functools
import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core

from munchausen.agents.policy import Policy
from munchausen.errors import InputError, brief
from munchausen.spec import MASK, SEEN, Spec, Tree
from munchausen.storage.files import reading
from munchausen.storage.trees import named_leaves

_PRODUCER = "munchausen"
_OPSET = 21
_INDEX = "action_index"


def to_onnx(policy: Policy) -> Any:
    """The model's inputs are batches of raw observations, as `predict` takes them, and any masks."""
    import jax2onnx

    if policy.has_memory:
        raise InputError("An agent that remembers its episode has no ONNX form. Export it as .safetensors.")
    spec = policy.actor.spec
    size = policy.actor.network.stack_size
    fields = named_leaves({SEEN: spec.seen(spec.observation)})
    shapes = {name: (size, *field.shape) if size > 1 else field.shape for name, field in fields.items()}
    inputs = {name: np.zeros(shapes[name], _input_type(field.dtype)) for name, field in fields.items()}
    if spec.masked:
        inputs[MASK] = np.ones(spec.num_actions, bool)
    outputs = ["action" if spec.continuous else _INDEX, *(["q_values"] if hasattr(policy.actor, "q_values") else [])]

    def act_once(*arrays: Array) -> tuple[Array, ...]:
        # All that no input changes is worked out now, such as an implicit head's fractions, and every call is inlined.
        with jax.disable_jit(), jax.ensure_compile_time_eval():
            return _outputs(policy, _as_stacks(spec, size, arrays))

    # The converter replaces parts of Flax and JAX while it traces, so it is given only JAX's primitives to run.
    program = jax.make_jaxpr(act_once)(*inputs.values())
    batched = jax.vmap(functools.partial(_run, program))
    batches = [jax.ShapeDtypeStruct(("batch", *array.shape), array.dtype) for array in inputs.values()]
    try:
        model = jax2onnx.to_onnx(batched, batches, opset=_OPSET, input_names=[*inputs], output_names=outputs)
    except NotImplementedError as error:
        raise InputError(f"This agent's network cannot be converted to ONNX: {brief(error, 300)}") from error
    if not spec.continuous:
        _answer_in_codes(model, spec)
    _describe(model, spec)
    return model


def is_export(path: Path) -> bool:
    """Whether this program wrote the file. A model starts with its version and then its producer's name."""
    with reading(path), path.open("rb") as file:
        return _PRODUCER.encode() in file.read(32)


def _input_type(dtype: str) -> str:
    return "float32" if np.dtype(dtype).kind == "f" else jax.dtypes.canonicalize_dtype(dtype).name


def _as_stacks(spec: Spec, size: int, arrays: tuple[Array, ...]) -> Tree:
    """One item's inputs as a batch of one stack."""
    fields, structure = jax.tree.flatten(spec.seen(spec.observation))
    seen = jax.tree.unflatten(
        structure, [array.reshape(1, size, *field.shape) for field, array in zip(fields, arrays, strict=False)]
    )
    return {SEEN: seen, MASK: arrays[-1][None, None]} if spec.masked else seen


def _outputs(policy: Policy, stacks: Tree) -> tuple[Array, ...]:
    """The action, counted from 0 if it is discrete, and any Q-values."""
    actor: Any = policy.actor
    spec = actor.spec
    if hasattr(actor, "q_values"):
        q = actor.q_values(policy.params, stacks, 0)[0]
        legal = spec.legal_actions(stacks)
        return (q if legal is None else jnp.where(legal[0], q, -jnp.inf)).argmax(), q
    prediction = actor.predict(actor.network.run(policy.params, stacks), stacks)[0]
    if spec.continuous:
        return (spec.clip_actions(spec.from_unit(prediction)).reshape(spec.continuous.shape),)
    return (prediction.argmax(),)


def _run(program: Any, *arguments: Array) -> list[Array]:
    """Evaluates a traced program, in operations that the converter knows."""
    values = dict(zip([*program.jaxpr.constvars, *program.jaxpr.invars], [*program.consts, *arguments], strict=True))

    def read(atoms: Any) -> list:
        return [atom.val if isinstance(atom, core.Literal) else values[atom] for atom in atoms]

    for step in program.jaxpr.eqns:
        operation = _REPLACEMENTS.get(step.primitive.name, step.primitive.bind)
        results = operation(*read(step.invars), **step.params)
        values |= zip(step.outvars, results if step.primitive.multiple_results else [results], strict=True)
    return read(program.jaxpr.outvars)


def _call(*arguments: Array, call_jaxpr: Any, **_: Any) -> list[Array]:
    return _run(call_jaxpr, *arguments)


def _pad(x: Array, value: Any, *, padding_config: Any) -> Array:
    for axis, (low, high, _) in enumerate(padding_config):
        before, after = (np.full((*x.shape[:axis], size, *x.shape[axis + 1 :]), value, x.dtype) for size in (low, high))
        x = lax.concatenate([part for part in (before, x, after) if part.size], axis) if low or high else x
    return x


def _max_pool(x: Array, *, window_dimensions: Any, window_strides: Any, padding: Any, **_: Any) -> Array:
    x = _pad(x, np.float32(-np.inf), padding_config=[(*ends, 0) for ends in padding])
    spans = np.subtract(x.shape, window_dimensions) + 1
    corners = itertools.product(*map(range, window_dimensions))
    return functools.reduce(lax.max, (lax.slice(x, at, (at + spans).tolist(), window_strides) for at in corners))


_REPLACEMENTS: dict[str, Callable] = {
    "custom_jvp_call": _call,
    "custom_vjp_call": _call,
    "optimization_barrier": lambda *arguments: arguments,
    "pad": _pad,
    "reduce_window_max": _max_pool,
}


def _answer_in_codes(model: Any, spec: Spec) -> None:
    """Looks the action's index up among the codes. JAX could not, as they may be texts or need 64 bits."""
    import onnx

    codes = np.array(spec.to_environment(np.arange(spec.num_actions)))
    table = onnx.numpy_helper.from_array(codes.astype(object) if codes.dtype.kind == "U" else codes, "action_codes")
    model.graph.initializer.append(table)
    model.graph.node.append(onnx.helper.make_node("Gather", [table.name, _INDEX], ["action"]))
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("action", table.data_type, ["batch", *codes.shape[1:]])
    )


def _describe(model: Any, spec: Spec) -> None:
    """Records what a caller needs to build the inputs and to read the Q-values."""
    import onnx

    facts: dict[str, Any] = {} if spec.continuous else {"actions": [*spec.codes]}
    if columns := getattr(spec.seen(spec.observation), "columns", None):
        facts["columns"] = [column.name for column in columns]
        facts["categories"] = {column.name: column.categories for column in columns if column.is_text}
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    model.producer_name = _PRODUCER
