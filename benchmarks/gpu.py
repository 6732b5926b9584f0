"""Checks a GPU's results against the CPU's, and times it beside NumPyro.

    python -m benchmarks.gpu [agreement rows batch planes curves crossover] [--small]

Needs NumPyro. `--small` runs in a minute on a CPU, to test this script.
"""

import argparse
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxortho as jo
from benchmarks import designs as d
from benchmarks import peer_models, peers
from benchmarks.jobs import arrays, draws_as_work, simulate, work_of
from jaxortho._examples import SLOPES, plain_model

DEVICE = jax.devices()[0]


def twice(call):
    """The first call's time, the second's, and its result."""
    times = []
    for _ in range(2):
        began, result = time.perf_counter(), call()
        times.append(time.perf_counter() - began)
    return *times, result


def on_device(data, copies=1):
    with jax.enable_x64(True):
        return {name: jnp.concatenate([jnp.asarray(own)] * copies) for name, own in arrays(data).items()}


def agreement(small):
    cases = [
        ("standard example, NUTS", d.standard, (1000,), jo.NUTS()),
        ("per-row errors, ODR", d.uneven, (40_000,), jo.ODR()),
        ("limits, Laplace", d.with_limits, (200_000,), jo.Laplace()),
        ("curve, ODR", d.curve, (200_000,), jo.ODR()),
        ("16 noisy predictors, NUTS", partial(d.plane, p=16), (40_000,), jo.NUTS()),
        ("curve, MAP", d.curve, (1000,), jo.MAP()),
        ("batch with errors, ODR", d.uneven, (2000, 100), jo.ODR()),
    ]
    for name, design, shape, rule in cases[: 2 if small else None]:
        data = simulate(design, shape)
        fit = d.fit_many if len(shape) > 1 else lambda data, **options: jo.fit(**data, **options)
        here, host = (fit(data, rule=rule, device=device) for device in (DEVICE, "cpu"))
        gap = np.max(abs(here.figures.estimate - host.figures.estimate) / host.figures.stderr)
        # Two medians of n draws differ by 1.8 / sqrt(n) standard errors.
        allowed = 1e-5 if host.draws is None else 4.5 * 1.8 / np.sqrt(min(work_of(host), 4000))
        print(f"{name}: device and CPU differ by {gap:.1g} standard errors (allowed {allowed:.1g})")
        assert gap < allowed and np.all(here.ok)


def compare(name, call, posterior, data, share, batched=False, draws=1000):
    """`share` is the part of our job that the peer's rows stand for."""
    first, seconds, result = twice(call)
    print(f"{name}: {seconds:.2f} s (first call {first:.0f} s), {np.mean(result.ok):.1%} ok")
    if posterior:
        _, theirs, found = twice(partial(peers.numpyro(data, posterior, batched, draws), data, 0))
        ratio = work_of(result) / seconds / (share * draws_as_work(found, batched)[0] / theirs)
        print(f"  NumPyro on {np.shape(data['y'])} rows, {draws} draws: {theirs:.1f} s. Scaled, we are {ratio:.1f}x.")
    return result


def rows(small):
    size, fewer = (40_000, 200) if small else (10**8, 10**7)
    data = on_device(simulate(d.uneven, (size,)))
    call, part = partial(jo.fit, **data), {name: own[:fewer] for name, own in data.items()}
    fit = compare(f"{size:,} rows with errors", call, peer_models.marginal_line(), part, fewer / size, draws=200)
    assert abs(fit.estimate["beta"] - 2) < 4.5 * fit.stderr["beta"]


def batch(small):
    sets, fewer = (8, 0) if small else (100_000, 2000)
    data = on_device(simulate(d.standard, (sets, 1000)))
    call, part = partial(d.fit_many, data, model=plain_model()), {name: own[:fewer] for name, own in data.items()}
    fits = compare(f"{sets:,} standard examples", call, fewer and peer_models.plain(SLOPES), part, 1, batched=True)
    host = d.fit_many({name: np.asarray(own[:8]) for name, own in data.items()}, model=plain_model(), device="cpu")
    assert np.max(abs(fits.figures.estimate[:8] - host.figures.estimate) / host.figures.stderr) < 0.15


def planes(small):
    for noisy, size in [(3, 400)] if small else [(7, 10**6), (32, 10**5)]:
        data, start = on_device(simulate(partial(d.plane, p=noisy), (size,))), np.linspace(2, -1, noisy)
        part = {name: own[: size // 10] for name, own in data.items()}
        peer = peer_models.marginal_line(start) if noisy <= 7 else peer_models.latent_line(size // 10, start)
        compare(
            f"{noisy} noisy predictors, {size:,} rows",
            partial(jo.fit, **data),
            not small and peer,
            part,
            0.1,
            draws=200,
        )


def curves(small):
    for name in ["broken line"] if small else ["broken line", "basis of 20", "narrow peak"]:
        known, size = d.TIMED_CURVES[name], 400 if small else 10**6
        given = simulate(partial(d.timed_curve, name=name), (size,))
        data = on_device(given)
        part = {key: own[: size // 10] for key, own in data.items()}
        shapes, middle = [(size // 10,)] * 2, np.mean(known.span)
        peer = peer_models.curve(known.function, known.beta, shapes, middle, known.nodes, known.bounds)
        call = partial(jo.fit, **data, model=given["model"])
        compare(f"{name}, {size:,} rows", call, not small and peer, part, 0.1, draws=200)


def crossover(small):
    shapes = [(40_000,)] if small else [(10**5,), (10**6,), (10**7,), (256, 1000), (4096, 1000)]
    for shape in shapes:
        data = simulate(d.uneven if len(shape) == 1 else d.standard, shape)
        call = partial(jo.fit, **data) if len(shape) == 1 else partial(d.fit_many, data, model=plain_model())
        here, host = (twice(partial(call, device=device))[1] for device in (None, "cpu"))
        print(f"{shape} from host memory: {here:.2f} s by default, {host:.2f} s on the CPU alone")


def main():
    parts = {part.__name__: part for part in (agreement, rows, batch, planes, curves, crossover)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    if DEVICE.platform == "cpu" and not options.small:
        parser.error("JAX has no GPU here. Install the cuda12 or cuda13 extra, or pass --small.")
    print(f"{DEVICE.device_kind}, JAX {jax.__version__}")
    for name in options.parts:
        began = time.perf_counter()
        parts[name](options.small)
        print(f"[{name} took {time.perf_counter() - began:.0f} s]")


if __name__ == "__main__":
    main()
