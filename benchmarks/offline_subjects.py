"""The same offline work in each library: the networks, the batch size and dropout. Each draws its own batches.

As a program, it reads a number of seconds from each line, trains for that long, and prints its rate.
"""

import json
import resource
import sys
import time

import numpy as np

from benchmarks.subjects import Subject, training

_STEPS, _EPISODE, _CONTEXT = 100_000, 1_000, 20


def arrays(observations: int, actions: int, steps: int = _STEPS) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    return {
        "observations": rng.standard_normal((steps, observations), np.float32),
        "actions": rng.uniform(-1, 1, (steps, actions)).astype(np.float32),
        "rewards": rng.random(steps, np.float32),
        "terminals": np.zeros(steps, bool),
        "timeouts": np.arange(steps) % _EPISODE == _EPISODE - 1,
    }


def munchausen(agent: str, data: dict, batch_size: int) -> Subject:
    from munchausen.config.isolation import isolated
    from munchausen.config.offline import resolve_offline
    from munchausen.offline import OfflineLoop

    bindings = [f"OfflineRunner.batch_size = {batch_size}"]
    if agent == "dt_gpt2":
        bindings.append("Pretrained.similarity_weight = 0")
    with isolated():
        layers = resolve_offline(agent, data, None, bindings=bindings)
        loop = OfflineLoop(layers.experiment, layers.episodes)
    return training(loop)


def d3rlpy(agent: str, data: dict, batch_size: int) -> Subject:
    from d3rlpy import algos, dataset, models, optimizers

    def mlp(*sizes: int) -> dict:
        return dict.fromkeys(["actor_encoder_factory", "critic_encoder_factory"], models.VectorEncoderFactory([*sizes]))

    config = {
        "td3_bc": algos.TD3PlusBCConfig(batch_size=batch_size, **mlp(256, 256)),
        "iql": algos.IQLConfig(
            batch_size=batch_size, value_encoder_factory=models.VectorEncoderFactory([256, 256]), **mlp(256, 256)
        ),
        "rebrac": algos.ReBRACConfig(
            batch_size=batch_size,
            actor_encoder_factory=models.VectorEncoderFactory([256] * 3),
            critic_encoder_factory=models.VectorEncoderFactory([256] * 3, use_layer_norm=True),
        ),
        "cql": algos.CQLConfig(batch_size=batch_size, alpha_learning_rate=0.0, **mlp(256, 256, 256)),
        "dt": algos.DecisionTransformerConfig(
            batch_size=batch_size,
            context_size=_CONTEXT,
            encoder_factory=models.VectorEncoderFactory([128], exclude_last_activation=True),
            optim_factory=optimizers.AdamWFactory(weight_decay=1e-4, clip_grad_norm=0.25),
        ),
    }[agent]
    buffer, algorithm = dataset.MDPDataset(**data), config.create()
    algorithm.build_with_dataset(buffer)

    def advance() -> int:
        is_dt = agent == "dt"
        algorithm.update(
            buffer.sample_trajectory_batch(batch_size, _CONTEXT)
            if is_dt
            else buffer.sample_transition_batch(batch_size)
        )
        return 1

    modules = vars(algorithm.impl.modules)
    trained = [modules[name] for name in ("policy", "q_funcs", "value_func", "transformer") if name in modules]
    return Subject(sum(each.numel() for module in trained for each in module.parameters()), advance)


def transformers(agent: str, data: dict, batch_size: int) -> Subject:
    """GPT-2's blocks alone, on ready embeddings: that is a little less than a Decision Transformer's update."""
    import torch
    from transformers import GPT2Model

    model = GPT2Model.from_pretrained("openai-community/gpt2", resid_pdrop=0.2, embd_pdrop=0.2).train()
    trained = [parameter for name, parameter in model.named_parameters() if name != "wte.weight"]
    optimizer, tokens = torch.optim.AdamW(trained, 1e-6, fused=True), torch.randn(batch_size, 3 * _CONTEXT, 768)

    def advance() -> int:
        optimizer.zero_grad()
        model(inputs_embeds=tokens, use_cache=False).last_hidden_state[:, 1::3].tanh().square().mean().backward()
        torch.nn.utils.clip_grad_norm_(trained, 0.25)
        optimizer.step()
        return 1

    return Subject(sum(each.numel() for each in trained), advance)


def main() -> None:
    library, (agent, *sizes) = sys.argv[1], sys.argv[2].split(":")
    observations, actions, batch_size = map(int, sizes) if sizes else (17, 6, 64 if agent.startswith("dt") else 256)
    subject = globals()[library](agent, arrays(observations, actions), batch_size)
    for line in sys.stdin:
        rate, peak = subject.rate(float(line)), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        time.sleep(0.1)  # Worker threads spin for a moment.
        print(json.dumps({"rate": rate, "parameters": subject.parameters, "peak_gb": round(peak, 1)}), flush=True)


if __name__ == "__main__":
    main()
