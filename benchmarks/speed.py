"""Times jaxortho beside its peers, each side in a fresh process, and prints the ratios. Linux only.

    python -m benchmarks.speed [start plain errors batches curves sweep workflow] [--only TEXT] [--alone]

Speed is work over the wall time of the whole call. Work is the least bulk effective sample size of a
reported parameter, or the number of point fits. A peer's diagnostics are left out of its time.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

from benchmarks.jobs import GROUPS, arrays, d, simulate

LOAD = "import numpy as np; data = dict(np.load('{folder}/data.npz'))\n"
FIT = "import jaxortho as jo; from jaxortho._examples import plain_model\n{}jo.fit(**data, model=plain_model())"
PEER = "from benchmarks import peers; peers.{}(peers.plain([2, -5, 1]), data)(data, 0)"


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def with_peak_memory(call):
    Path("/proc/self/clear_refs").write_text("5")
    before, began = megabytes("VmRSS"), time.perf_counter()
    work = call()
    return time.perf_counter() - began, work, megabytes("VmHWM") - before


def measure(side):
    call = side()
    first, _, first_memory = with_peak_memory(lambda: call(0))
    runs = []
    # Three calls where they are quick enough, as one of them may compile for a path that the first did not take.
    while sum(run[0] for run in runs) < (6 if len(runs) < 3 else 1) and len(runs) < 50:
        seconds, work, memory = with_peak_memory(lambda: call(len(runs) + 1))
        runs.append((seconds, work() / seconds, memory))
    later, rate, memory = zip(*runs)
    return {
        "first": first,
        "later": statistics.median(later),
        "rate": statistics.median(rate),
        "memory": [first_memory, max(memory)],
    }


def child(*arguments, numpyro=False):
    devices = {"JAX_NUM_CPU_DEVICES": "4"} if numpyro else {}
    done = subprocess.run([sys.executable, *arguments], env=os.environ | devices, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return done.stdout


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def report(group, options):
    print("\n| job | later call | first call | MB, first / later | fastest peer | later | first | ratio | target |")
    print("|---" * 9 + "|")
    measured = {}
    for index, job in enumerate(GROUPS[group]):
        if not re.search(options.only, job.name):
            continue
        found = {}
        for name in ["jaxortho"] if options.alone else job.sides:
            if (side := job.sides[name]) not in measured:
                arguments = ("-m", "benchmarks.speed", "--side", group, str(index), name)
                measured[side] = json.loads(child(*arguments, numpyro=name.startswith("numpyro")).splitlines()[-1])
            found[name] = measured[side]
        own = found.pop("jaxortho")
        cells = [job.name, duration(own["later"]), duration(own["first"]), "{:.0f} / {:.0f}".format(*own["memory"])]
        if found:
            best = max(found, key=lambda name: found[name]["rate"])
            ratio, first = own["rate"] / found[best]["rate"], min(peer["first"] for peer in found.values())
            verdict = f"{job.target:g}×{'' if ratio >= job.target else ', missed'}"
            cells += [best, duration(found[best]["later"]), duration(first), f"{float(f'{ratio:.2g}'):,g}×", verdict]
        print("| " + " | ".join(cells + [""] * (9 - len(cells))) + " |", flush=True)
        if options.verbose:
            print({name: round(side["rate"], 1) for name, side in (found | {"jaxortho": own}).items()})


def start_up(options):
    """The plain model on the standard example, from `python` to the draws. Each script runs once beforehand."""
    scripts = {
        "jaxortho, nothing cached": FIT.format(""),
        "jaxortho, disk cache": FIT.format("jo.enable_cache('{folder}')\n"),
    }
    scripts |= {} if options.alone else {f"{peer}, disk cache warm": PEER.format(peer) for peer in ("pymc", "nutpie")}
    scripts |= {} if options.alone else {"numpyro": PEER.format("numpyro")}
    print("\n| whole process | time |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/data.npz", **arrays(simulate(d.standard, (1000,))))
        for name, script in scripts.items():
            times = []
            for _ in range(3):
                began = time.perf_counter()
                child("-c", (LOAD + script).format(folder=folder), numpyro=name == "numpyro")
                times.append(time.perf_counter() - began)
            print(f"| {name} | {duration(min(times[1:]))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=["start", *GROUPS])
    parser.add_argument("--only", default="", help="jobs whose name matches this pattern")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--verbose", action="store_true", help="show each side's work a second")
    parser.add_argument("--side", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        group, index, name = options.side
        print(json.dumps(measure(GROUPS[group][int(index)].sides[name])))
        return
    print(f"JAX {jax.__version__}, Python {sys.version.split()[0]}, {os.cpu_count()} cores")
    for group in options.groups:
        start_up(options) if group == "start" else report(group, options)


if __name__ == "__main__":
    main()
