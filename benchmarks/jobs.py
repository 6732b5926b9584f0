"""What is timed. A side is a function that makes its data and returns the call to time.

That call returns a function that counts the work done: effective draws, or fits.
"""

import io
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import jaxortho as jo
from benchmarks import designs as d
from benchmarks import peers
from jaxortho._examples import SLOPES, plain_model

GAUSSIAN = jo.Linear(population="gaussian")
EXPONENTIAL = d.CURVES["exponential"][0]


class Job(NamedTuple):
    name: str
    target: float | None  # our rate over the fastest peer's
    sides: dict


def simulate(design, shape, seed=0):
    return design(np.random.default_rng(seed), shape).data


def arrays(data):
    return {name: np.asarray(value, float) for name, value in data.items() if name != "model" and value is not None}


def work_of(result):
    found = result.diagnostics
    if "ess_bulk" in found:
        return float(np.nansum(found["ess_bulk"].min(-1)))
    return float(np.nansum(found["ess"])) if "ess" in found else np.size(result.ok)


def ours(design, shape, **options):
    def side():
        data = simulate(design, shape) | options
        fit = d.fit_many if len(shape) > 1 else lambda data, seed: jo.fit(**data, seed=seed)
        return lambda seed: partial(work_of, fit(data, seed=seed))

    return side


def sampled(peer, posterior, design, shape, stands_for=None):
    """`stands_for` is a larger number of rows, for which this run's time is scaled up in proportion."""

    def side():
        data, compiled, batched = arrays(simulate(design, shape)), [], peer == "numpyro" and len(shape) > 1
        looped = len(shape) > 1 and not batched
        sets = [{name: own[i] for name, own in data.items()} for i in range(shape[0])] if looped else [data]

        def call(seed):
            compiled[:] = compiled or [getattr(peers, peer)(posterior, sets[0], *[True] * batched)]
            draws = [compiled[0](own, seed) for own in sets]
            share = shape[-1] / (stands_for or shape[-1])
            return lambda: share * sum(peers.effective_draws(posterior, own, batched) for own in draws)

        return call

    return side


def bayesian(posterior, design, rows, stands_for=None, names=("nutpie", "numpyro")):
    note = f", scaled from N = {rows:,}" if stands_for else ""
    return {peer + note: sampled(peer, posterior, design, (rows,), stands_for) for peer in names}


def odrpack(design, shape):
    def side():
        data = simulate(design, shape)
        curve = (data["model"].function, data["model"].start) if "model" in data else ()
        data = arrays(data)
        sets = (
            [{k: v[i] if v.ndim else v for k, v in data.items()} for i in range(shape[0])] if len(shape) > 1 else [data]
        )
        return lambda seed: partial(len, [peers.odrpack(own, *curve) for own in sets])

    return {"odrpack" + ", in a loop" * (len(shape) > 1): side}


def ordinary(p, rows, stands_for):
    def side():
        data = arrays(simulate(wide(p), (rows,)))
        return lambda seed: (peers.odrpack(data, task="OLS"), lambda: rows / stands_for)[1]

    return {f"odrpack, scaled from N = {rows:,}": side}


def timed(design, shape, function):
    """Any function of the data, as one unit of work."""

    def side():
        data = simulate(design, shape)
        return lambda seed: (function(data), lambda: 1)[1]

    return side


def after_fit(design, rows, function, **options):
    def side():
        data = simulate(design, (rows,))
        fit = jo.fit(**data | options)
        return lambda seed: (function(fit, data), lambda: 1)[1]

    return side


def job(name, target, side, others=None):
    return Job(name, target, {"jaxortho": side, **(others or {})})


def slopes(p):
    return np.linspace(2, -2, p)


def wide(p):
    return partial(d.isotropic, beta=slopes(p))


def plane(p):
    return partial(d.plane, p=p)


def in_chunks(chunks, rows, design, **options):
    def side():
        chunk = arrays(simulate(design, (rows,)))
        return lambda seed: partial(work_of, jo.fit(jo.from_chunks(lambda: [chunk] * chunks), seed=seed, **options))

    return side


def gradient(data):
    import jax

    fn, held, start, _ = jo.log_density(**data)
    return jax.jit(jax.grad(fn))(start, held).block_until_ready()


def picture(name):
    def draw(fit, data):
        import matplotlib.pyplot as plt

        np.ravel(getattr(jo.plot, name)(fit).ax)[0].figure.savefig(io.BytesIO())
        plt.close("all")

    return draw


def round_trip(fit, data):
    with tempfile.TemporaryDirectory() as folder:
        jo.save(fit, Path(folder, "fit.npz"), rows=True)
        jo.load(Path(folder, "fit.npz"))


def student(x, y, b):
    import jax

    return jax.scipy.stats.t.logpdf(y, 4, b[0] * x + b[1], jax.numpy.exp(b[2]))


def custom(rng, shape):
    data, truth = d.uneven(rng, shape)
    return d.Simulated({"x": data["x"], "y": data["y"], "model": jo.Custom(student, [1.0, 0.0, 0.0])}, truth)


def circle(rng, shape):
    turn = rng.uniform(0, 5, shape)
    points = 2 * np.stack([np.cos(turn), np.sin(turn)], -1) + rng.normal(0, 0.1, (*shape, 2))
    model = jo.Implicit(lambda z, b: (z[0] - b[0]) ** 2 + (z[1] - b[1]) ** 2 - b[2] ** 2, [0.2, 0.1, 1.5])
    return d.Simulated({"x": points, "y": None, "model": model}, {})


def latent(rows, name="exponential"):
    f, beta, _ = d.CURVES[name]
    return peers.latent_curve(f, 0.8 * np.array(beta) + 0.05, rows)


PLAIN, LINE, NUTPIE = peers.plain(SLOPES), peers.measured(), {"names": ("nutpie",)}
curve_model = jo.Curve(EXPONENTIAL, latent(1).start["beta"], population="gaussian")
power_law = partial(d.curve, name="power law")
mixed = partial(d.uneven, population="exponential")
standard_batch, plain_peers = ours(d.standard, (1000, 1000)), bayesian(PLAIN, d.standard, 1000)
standard_loop = {"nutpie, in a loop": sampled("nutpie", PLAIN, d.standard, (20, 1000))}

GROUPS = {
    "plain": [
        job("plain model, N = 1,000", 5, ours(d.standard, (1000,), model=plain_model()), plain_peers),
        job("default model against that posterior", 3, ours(d.standard, (1000,)), plain_peers),
        job(
            "plain model, N = 100,000",
            100,
            ours(d.standard, (10**5,), model=plain_model()),
            bayesian(PLAIN, d.standard, 10**5, **NUTPIE),
        ),
        job(
            "plain model, N = 100,000, p = 50",
            100,
            ours(wide(50), (10**5,), model=plain_model()),
            bayesian(peers.plain(slopes(50)), wide(50), 5000, 10**5, **NUTPIE),
        ),
        job(
            "plain model, N = 10 million",
            0.5,
            timed(d.standard, (10**7,), lambda data: jo.fit(**data, model=plain_model())),
            {"np.cov": timed(d.standard, (10**7,), lambda data: np.cov(data["x"], data["y"], rowvar=False))},
        ),
    ],
    "errors": [
        job("per-row errors, N = 1,000", 2, ours(d.uneven, (1000,), model=GAUSSIAN), bayesian(LINE, d.uneven, 1000)),
        job(
            "per-row errors, N = 100,000",
            30,
            ours(d.uneven, (10**5,), model=GAUSSIAN),
            bayesian(LINE, d.uneven, 10**5, **NUTPIE),
        ),
        job(
            "per-row errors, N = 1 million",
            100,
            ours(d.uneven, (10**6,), model=GAUSSIAN),
            bayesian(LINE, d.uneven, 10**5, 10**6, **NUTPIE),
        ),
        job("per-row errors, N = 10 million", None, ours(d.uneven, (10**7,), model=GAUSSIAN)),
        job(
            "per-row errors, p = 3, N = 1 million",
            100,
            ours(plane(3), (10**6,), model=GAUSSIAN),
            bayesian(peers.measured(3), plane(3), 10**4, 10**6, **NUTPIE),
        ),
        job(
            '"auto", N = 1,000',
            0.5,
            ours(d.uneven, (1000,)),
            {'our "gaussian"': ours(d.uneven, (1000,), model=GAUSSIAN)},
        ),
        job(
            '"auto", N = 1 million',
            0.5,
            ours(d.uneven, (10**6,)),
            {'our "gaussian"': ours(d.uneven, (10**6,), model=GAUSSIAN)},
        ),
        job(
            "mixture, N = 100,000",
            20,
            ours(mixed, (10**5,), model=jo.Linear(population=3)),
            bayesian(peers.measured(components=3), mixed, 1000, 10**5, **NUTPIE),
        ),
        job(
            "limits, N = 100,000",
            20,
            ours(d.with_limits, (10**5,)),
            bayesian(peers.measured(limits=True), d.with_limits, 10**4, 10**5, **NUTPIE),
        ),
        job(
            "outliers, N = 100,000",
            20,
            ours(d.with_outliers, (10**5,)),
            bayesian(peers.measured(outliers=True), d.with_outliers, 10**4, 10**5, **NUTPIE),
        ),
        job("ODR, N = 1 million", 10, ours(d.uneven, (10**6,), rule=jo.ODR()), odrpack(d.uneven, (10**6,))),
    ],
    "batches": [
        job("1,000 standard examples", 15, standard_batch, standard_loop),
        job(
            "1,000 standard examples, against vmap",
            2,
            standard_batch,
            {"numpyro, 8 sets under vmap": sampled("numpyro", PLAIN, d.standard, (8, 1000))},
        ),
        job(
            "1,000 lines of 100 rows with errors",
            5,
            ours(d.uneven, (1000, 100)),
            {"nutpie, in a loop": sampled("nutpie", LINE, d.uneven, (20, 100))},
        ),
        job("1,000 standard examples, Laplace", 100, ours(d.standard, (1000, 1000), rule=jo.Laplace()), standard_loop),
        job(
            "100,000 lines of 100 rows, ODR",
            50,
            ours(d.uneven, (10**5, 100), rule=jo.ODR()),
            odrpack(d.uneven, (500, 100)),
        ),
        job("100,000 data sets of 100 rows, Laplace", None, ours(d.standard, (10**5, 100), rule=jo.Laplace())),
        job("300 million rows in chunks", None, in_chunks(300, 10**6, d.standard)),
    ],
    "curves": [
        job("curve, N = 1,000", 3, ours(d.curve, (1000,), model=curve_model), bayesian(latent(1000), d.curve, 1000)),
        job(
            "curve, N = 100,000",
            50,
            ours(d.curve, (10**5,), model=curve_model),
            bayesian(latent(5000), d.curve, 5000, 10**5, **NUTPIE),
        ),
        job("curve by ODR, N = 100,000", 3, ours(d.curve, (10**5,), rule=jo.ODR()), odrpack(d.curve, (10**5,))),
        job(
            "10,000 curves of 100 rows, ODR",
            20,
            ours(d.curve, (10**4, 100), rule=jo.ODR()),
            odrpack(d.curve, (200, 100)),
        ),
    ],
    "sweep": [
        job("no errors, N = 10, p = 1", 2, ours(wide(1), (10,)), bayesian(peers.plain(slopes(1)), wide(1), 10)),
        job(
            "no errors, N = 3,000, p = 100",
            2,
            ours(wide(100), (3000,)),
            bayesian(peers.plain(slopes(100)), wide(100), 3000, **NUTPIE),
        ),
        job("per-row errors, N = 25", 2, ours(d.uneven, (25,)), bayesian(LINE, d.uneven, 25)),
        job("per-row errors, N = 3,000", 2, ours(d.uneven, (3000,)), bayesian(LINE, d.uneven, 3000)),
        job("per-row errors, p = 3, N = 600", 2, ours(plane(3), (600,)), bayesian(peers.measured(3), plane(3), 600)),
        job(
            "per-row errors, p = 7, N = 300",
            2,
            ours(plane(7), (300,)),
            bayesian(peers.measured(7), plane(7), 300, names=("numpyro",)),
        ),
        job(
            "limits, N = 300", 2, ours(d.with_limits, (300,)), bayesian(peers.measured(limits=True), d.with_limits, 300)
        ),
        job(
            "outliers, N = 300",
            2,
            ours(d.with_outliers, (300,)),
            bayesian(peers.measured(outliers=True), d.with_outliers, 300),
        ),
        job("curve, N = 60", 2, ours(d.curve, (60,)), bayesian(latent(60), d.curve, 60)),
        job("power law, N = 40", 2, ours(power_law, (40,)), bayesian(latent(40, "power law"), power_law, 40)),
        job("ODR, N = 10", 2, ours(d.uneven, (10,), rule=jo.ODR()), odrpack(d.uneven, (10,))),
        job("ODR, N = 300", 2, ours(d.uneven, (300,), rule=jo.ODR()), odrpack(d.uneven, (300,))),
        job("ODR, N = 3,000, p = 20", 2, ours(plane(20), (3000,), rule=jo.ODR()), odrpack(plane(20), (3000,))),
        job("curve by ODR, N = 30", 2, ours(d.curve, (30,), rule=jo.ODR()), odrpack(d.curve, (30,))),
        job("curve by ODR, N = 3,000", 2, ours(d.curve, (3000,), rule=jo.ODR()), odrpack(d.curve, (3000,))),
        job("OLS, N = 1 million, p = 20", 2, ours(wide(20), (10**6,), rule=jo.OLS()), ordinary(20, 20_000, 10**6)),
        job("circle by ODR, N = 200", 2, ours(circle, (200,), rule=jo.ODR()), odrpack(circle, (200,))),
        job("circle by ODR, N = 100,000", 2, ours(circle, (10**5,), rule=jo.ODR()), odrpack(circle, (10**5,))),
        job("Custom, N = 80", 2, ours(custom, (80,)), bayesian(peers.student(), custom, 80)),
        job("Custom, N = 100,000", 2, ours(custom, (10**5,)), bayesian(peers.student(), custom, 5000, 10**5)),
        job("MAP, per-row errors, N = 10 million", None, ours(d.uneven, (10**7,), rule=jo.MAP())),
        job("from_chunks, per-row errors, N = 3 million", None, in_chunks(30, 10**5, d.uneven)),
        job("log_density and one gradient, N = 30,000", None, timed(d.uneven, (30_000,), gradient)),
    ],
    "workflow": [
        job(f"{name}, N = 1 million", None, after_fit(d.uneven, 10**6, function))
        for name, function in {
            "predict, with intervals": lambda fit, data: jo.predict(fit, data["x"]).interval(),
            "predict_x, with intervals": lambda fit, data: jo.predict_x(fit, data["y"]).interval(),
            **{
                name: lambda fit, data, name=name: getattr(jo, name)(fit)
                for name in ("true_points", "distances", "normality", "prior_predictive", "spec")
            },
            "to_arviz, with log-likelihoods": lambda fit, data: jo.to_arviz(fit, log_likelihood=True),
            "save and load": round_trip,
            **{
                f"plot.{name}": picture(name)
                for name in ("fit", "residuals", "pairs", "distances", "normality", "prior_predictive")
            },
        }.items()
    ],
}
