"""Sets estimates beside true returns: python -m benchmarks.estimates [TASK ...] --seeds 100 101 [--d3rlpy]

With --d3rlpy it runs that library's FQE at its defaults instead, and needs a Python that has it.
"""

import argparse
import time
import types

import numpy as np
import scipy.stats

from benchmarks.estimate_tasks import GAMMA, TASKS, Task


def by_munchausen(task: Task, seed: int) -> dict[str, np.ndarray]:
    """The value and the interval [policies, 3] by each method that has one for every policy."""
    import munchausen

    result = munchausen.estimate(task.log, task.policies, gamma=GAMMA, seed=seed, say=lambda line: None)
    found = {f"reported ({result.method})": result.policies}
    found |= {name: [getattr(each, name) for each in result.policies] for name in ("fqe", "dr", "wis")}
    print("Outside the support:", np.round([each.outside_support for each in result.policies], 2))
    return {
        name: np.array([(each.value, each.low, each.high) for each in estimates])
        for name, estimates in found.items()
        if all(estimates) and name != result.method
    }


def by_d3rlpy(task: Task, seed: int, updates: int) -> dict[str, np.ndarray]:
    import d3rlpy
    import torch

    d3rlpy.seed(seed)
    log = task.log.sort_values(["episode", "step"]) if "episode" in task.log else task.log.assign(terminal=True)
    is_last = (log.episode != log.episode.shift(-1)).to_numpy() if "episode" in log else log.terminal.to_numpy()
    seen = log[task.observations].to_numpy(np.float32)
    is_discrete = log.action.dtype.kind == "i"
    # It gets state numbers as flags and other observations standardised, as munchausen's critics do.
    flags = np.eye(int(seen.max()) + 1, dtype=np.float32) if task.observations == ["state"] else None
    mean, deviation = seen.mean(0), seen.std(0)
    inputs = (seen - mean) / deviation if flags is None else flags[seen[:, 0].astype(int)]
    actions = log[["action"]].to_numpy(int if is_discrete else np.float32)
    terminals = log.terminal.to_numpy()
    data = d3rlpy.dataset.MDPDataset(inputs, actions, log.reward.to_numpy(np.float32), terminals, is_last & ~terminals)
    first = inputs[np.roll(is_last, 1)]

    values = []
    for policy in task.policies:

        def act(batch: np.ndarray, policy=policy) -> np.ndarray:
            chosen = policy(batch * deviation + mean if flags is None else batch.argmax(1)[:, None])
            return chosen if is_discrete else np.float32(chosen)

        impl = types.SimpleNamespace(predict_best_action=lambda batch: torch.tensor(act(batch.numpy())))
        kind = d3rlpy.ope.DiscreteFQE if is_discrete else d3rlpy.ope.FQE
        critic = kind(types.SimpleNamespace(impl=impl), d3rlpy.ope.FQEConfig(gamma=GAMMA))
        critic.build_with_dataset(data)
        for _ in range(updates):
            critic.update(data.sample_transition_batch(critic.batch_size))
        values.append([critic.predict_value(first, act(first)).mean(), np.nan, np.nan])
    return {f"d3rlpy, {updates:,} updates": np.array(values)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=[*TASKS])
    parser.add_argument("--seeds", type=int, nargs="+", default=[100])
    parser.add_argument("--d3rlpy", action="store_true")
    parser.add_argument("--updates", type=int, default=10_000, help="d3rlpy's, for each policy")
    given = parser.parse_args()
    for name in given.tasks:
        for seed in given.seeds:
            task = TASKS[name](seed)
            start = time.process_time()
            found = by_d3rlpy(task, seed, given.updates) if given.d3rlpy else by_munchausen(task, seed)
            truth = task.returns
            print(f"{name}, seed {seed}, {time.process_time() - start:.0f} s of a core. True: {truth.round(3)}")
            for method, estimates in found.items():
                value, low, high = estimates.T
                print(
                    f"  {method}: rank correlation {scipy.stats.spearmanr(value, truth)[0]:.2f}, "
                    f"regret {(truth.max() - truth[value.argmax()]) / np.ptp(truth):.2f} and "
                    f"mean error {abs(value - truth).mean() / np.ptp(truth):.3f} of the spread, "
                    f"{((low <= truth) & (truth <= high)).sum()} of {len(truth)} covered\n"
                    f"    {value.round(3)} ± {((high - low) / 2).round(3)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
