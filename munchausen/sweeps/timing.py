"""How long a sweep will take, from a short trial of each kind of run."""

import collections
import contextlib
import datetime
import time

from munchausen.sweeps.layout import Job, Layout
from munchausen.sweeps.planning import Plan
from munchausen.sweeps.variants import cases, worker_outcomes

TRIAL_SECONDS = 90  # No trial starts after this long.


def estimate_time(plan: Plan, layout: Layout) -> str:
    """The trials have the threads and the device that the runs will have, but the machine to themselves."""
    kinds: dict[tuple, list[Job]] = collections.defaultdict(list)
    for job in layout.jobs:
        summary = plan.variants[job.runs[0].variant].summary
        if summary.configuration:
            kinds[cases(summary)[0]].append(job)
    requests = [
        {"arguments": plan.variants[job.runs[0].variant].arguments, "trial_width": job.width}
        for job, *_ in kinds.values()
    ]
    seconds = []
    deadline = time.monotonic() + TRIAL_SECONDS
    variables = layout.slots[0] | {"PJRT_NPROC": str(layout.threads)}
    with contextlib.closing(worker_outcomes(requests, variables)) as outcomes:
        for jobs in kinds.values():
            if time.monotonic() < deadline and (rate := next(outcomes).get("rate")):
                seconds += [max(run.steps * (1 - run.progress()) for run in job.runs) / rate for job in jobs]
    if not seconds:
        return "Time: not known, as no trial could be made."
    total = datetime.timedelta(seconds=round(max(sum(seconds) / len(layout.slots), *seconds)))
    untimed = len(layout.jobs) - len(seconds)
    rest = f" That leaves out {untimed:,} of {len(layout.jobs):,}, which were not tried." if untimed else ""
    return f"{layout.describe()}\nTime: about {total} of training on this machine, and evaluation besides.{rest}"
