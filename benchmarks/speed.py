"""Times our default call beside the peers, each in a fresh process, and prints the ratios.

    python -m benchmarks.speed [lines planes curves measured groups squares] [--peers PYTHON] [--only TEXT] [--verbose]

`--peers` is the Python of an environment with the newest nutpie, pymc, numpyro, odrpack and kafe2. Without it only
our own times are shown. Speed is work over the wall time of the whole call, once compiled. Work is effective draws,
or fits. A peer counts only if it has converged and agrees with us. Its diagnostics are left out of its time, and ours
are not.
"""

import argparse
import importlib
import os
import pickle
import platform
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from benchmarks import peers
from benchmarks.jobs import GROUPS, arrays, draws_as_work, fit, side_by_side, work_of
from jaxortho._parameters.shapes import unflatten

# Priors differ a little, so medians may lie this many standard errors apart.
AGREEMENT, CONVERGED = 0.75, 1.05


class Timing(NamedTuple):
    seconds: float
    rate: float  # work a second
    first: float  # with compilation
    fault: str = ""
    gap: float = 0.0  # from our answer, in our standard errors


def elsewhere(python, function, *arguments, devices=1):
    with tempfile.TemporaryDirectory() as folder:
        task, result = Path(folder, "task"), Path(folder, "result")
        task.write_bytes(pickle.dumps((function, arguments)))
        command = [python, "-m", "benchmarks.peers", task, result]
        own = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
        done = subprocess.run(command, env=own | {"JAX_NUM_CPU_DEVICES": str(devices)}, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"Exit status {done.returncode}. {done.stderr[-2000:]}")
        return pickle.loads(result.read_bytes())


def ours(job, with_answer):
    """Also our answer to the job as the peers get it."""
    data, batch, runs = job.data(job.shape), len(job.shape) > 1, []
    # Several later calls where they are quick enough, as one may compile for a path that the first did not take.
    while len(runs) < 10 and sum(seconds for seconds, _ in runs[1:]) < (15 if len(runs) < 6 else 2):
        began, result = time.perf_counter(), fit(data, len(runs), batch)
        runs.append((time.perf_counter() - began, work_of(result)))
    (first, *seconds), (_, *work) = zip(*runs)
    fault = "" if np.mean(result.ok) > 0.98 else "not ok"
    timing = Timing(np.median(seconds), np.median(np.divide(work, seconds)), first, fault)
    if with_answer and job.shrink > 1:
        result = fit(job.data(job.peer_shape), 0, batch)
    estimate = dict(result.estimate)
    if not batch and result.fitted.uncalibrated is not None:  # the peers sample the posterior itself
        estimate = unflatten(result.fitted.shapes, np.median(result.fitted.uncalibrated, (0, 1)))
    return tuple(timing), (estimate, dict(result.stderr))


def run_peer(job, python, name):
    data, (peer, arguments) = (job.for_peers or arrays)(job.data(job.peer_shape)), job.peers[name]
    members = range(job.peer_shape[0]) if len(job.shape) > 1 else ()
    sets = [{key: own[index] if own.ndim else own for key, own in data.items()} for index in members] or [data]
    return elsewhere(python, peers.measure, peer, arguments, sets, devices=peers.CHAINS)


def judged(job, measured, answer):
    rates, rhats = [], []
    for seconds, results in measured["runs"]:
        found = {name: np.stack([own[name] for own in results]) for name in results[0]}
        sampled = "sigma" in found
        work, rhat = draws_as_work(found, batched=True) if sampled else (len(results), 1.0)
        rates.append(work / seconds / (job.shrink if len(job.shape) == 1 else 1))
        rhats.append(rhat)
    values = np.median(side_by_side(found, 3), (1, 2)) if sampled else side_by_side(found, 1)
    estimate, stderr = (side_by_side({name: own[name] for name in found}, len(job.shape) - 1) for own in answer)
    gap = float(np.median(np.max(abs(values - estimate) / stderr, -1)))
    fault = "did not converge" if not np.median(rhats) < CONVERGED else "disagrees" * (not gap < AGREEMENT)
    seconds = job.shrink * np.median([seconds for seconds, _ in measured["runs"]])
    return Timing(seconds, np.median(rates), measured["compilation"] + seconds, fault, gap)


def duration(seconds):
    return f"{float(f'{seconds:.2g}'):g} s" if seconds >= 0.995 else f"{float(f'{1000 * seconds:.2g}'):g} ms"


def row(job, options):
    timing, answer = elsewhere(sys.executable, ours, job, bool(options.peers))
    own = Timing(*timing)
    cells = [job.name + f" ({own.fault})" * bool(own.fault), duration(own.seconds), duration(own.first)]
    found = {}
    for name in job.peers if options.peers else ():
        try:
            found[name] = judged(job, run_peer(job, options.peers, name), answer)
        except RuntimeError as error:
            print(f"    {name} failed on {job.name}. {error}", flush=True)
    if found:
        name = max(found, key=lambda name: (not found[name].fault, found[name].rate))
        best, ratio = found[name], own.rate / found[name].rate
        # Where no peer converges, its few effective draws would flatter us. It is then credited with as many as ours.
        bound = best.fault == "did not converge"
        ratio = best.seconds / own.seconds if bound else ratio
        name += f" ({best.fault})" * bool(best.fault) + " †" * (job.shrink > 1)
        cells += [name, duration(best.seconds), "over " * bound + f"{float(f'{ratio:.2g}'):,g}×"]
    print("| " + " | ".join(cells) + " |", flush=True)
    for name, side in (found | {"jaxortho": own}).items() if options.verbose else ():
        figures = f"{side.rate:.4g} a second, {duration(side.seconds)}, first {duration(side.first)}"
        print(f"    {name}: {figures}, gap {side.gap:.2f} {side.fault}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=list(GROUPS))
    parser.add_argument("--peers", help="the Python that has the peers")
    parser.add_argument("--only", default="", help="jobs whose name matches this pattern")
    parser.add_argument("--verbose", action="store_true", help="show every side")
    options = parser.parse_args()
    print(f"jaxortho: Python {platform.python_version()}, jax {jax.__version__}, {os.cpu_count()} cores")
    if options.peers:
        print("peers:", elsewhere(options.peers, peers.versions))
    for group in options.groups:
        print("\n| job | later call | first call | fastest peer | its later call | ratio |\n" + "|---" * 6 + "|")
        for job in GROUPS[group]:
            if re.search(options.only, job.name):
                row(job, options)


if __name__ == "__main__":
    # By its importable name, so that other processes can unpickle its functions.
    importlib.import_module("benchmarks.speed").main()
