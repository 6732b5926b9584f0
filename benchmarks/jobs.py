"""What is timed: our default call, and the peers that may be fastest at the same job."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import jaxortho as jo
from benchmarks import designs as d
from benchmarks import functions, grouped, measured, peer_groups, peer_models, peers
from benchmarks import peer_measurements as of_measured
from jaxortho._examples import SLOPES, plain_model
from jaxortho._inference.diagnostics import convergence
from jaxortho._readings.asymmetric import three_gaussians
from jaxortho._readings.pool import pool_of

MOST_EXTRAPOLATION = 10
_NUMPYRO_ROWS = 10_000  # with more, nutpie is three times as quick


class Job(NamedTuple):
    name: str
    design: Callable
    shape: tuple  # (rows,) or (data sets, rows)
    peers: dict  # name: (function, its arguments)
    options: dict = {}  # of our call
    shrink: int = 1  # the peers get a job this many times smaller, and their time is scaled up
    for_peers: Callable | None = None  # from our arguments to their arrays, where those differ. It is not timed

    @property
    def peer_shape(self):
        assert self.shrink <= MOST_EXTRAPOLATION
        return (self.shape[0] // self.shrink, *self.shape[1:])

    def data(self, shape):
        return simulate(self.design, shape) | self.options


def simulate(design, shape, seed=0):
    return design(np.random.default_rng(seed), shape).data


def arrays(data):
    names = ("x", "y", "x_err", "y_err", "y_limit")
    return {name: np.asarray(data[name], float) for name in names if data.get(name) is not None}


def fit(data, seed=0, batch=False):
    return d.fit_many(data, seed=seed) if batch else jo.fit(**data, seed=seed)


def effective_draws(diagnostics, draws):
    """The least of the bulk and tail sizes and the number of draws, over the parameters; summed over a batch."""
    least = np.nan_to_num(np.minimum(diagnostics["ess_bulk"], diagnostics["ess_tail"])).min(-1)
    return float(np.minimum(least, draws).sum())


def work_of(result):
    """Effective draws, or else the number of fits."""
    if "ess_bulk" not in result.diagnostics:
        return float(np.size(result.ok))
    return effective_draws(result.diagnostics, np.prod(result.rule.draw_shape))


def side_by_side(found, lead):
    """Parameters by name, as one array with the parameters last. Each has so many `lead` axes before its own."""
    return np.concatenate([np.reshape(own, (*np.shape(own)[:lead], -1)) for own in found.values()], -1)


def draws_as_work(draws, batched=False):
    """A peer's effective draws, and its greatest R-hat."""
    values = np.moveaxis(side_by_side(draws, 2 + batched), -1, -3)
    found = convergence(values)
    return effective_draws(found, np.prod(values.shape[-2:])), np.median(found["rhat"].max(-1))


def by_nutpie(form, *arguments):
    return {f"nutpie, {form}": (peers.nutpie, arguments)}


def by_numpyro(form, posterior):
    return {f"NumPyro, {form}": (peers.numpyro, (posterior,))}


def plain(name, shape, shrink=1):
    posterior = partial(peer_models.plain, SLOPES)
    others = by_nutpie("marginal", posterior)
    others |= by_numpyro("marginal", posterior) if shape[-1] <= _NUMPYRO_ROWS else {}
    return Job(f"plain model, {name}", d.standard, shape, others, {"model": plain_model()}, shrink)


def line(name, design, rows, start=(2.0,), exact=0, shrink=1, latent=True):
    noisy, others = len(start) - exact, {}
    # The factor written out takes minutes to compile: in PyTensor from 7 predictors, and in JAX from 16.
    marginal = partial(peer_models.marginal_line, start, exact)
    others |= by_nutpie("marginal", marginal) if noisy < 7 else {}
    others |= by_numpyro("marginal", marginal) if noisy < 16 and rows // shrink <= _NUMPYRO_ROWS else {}
    if latent:
        others |= by_nutpie("true points", partial(peer_models.latent_line, rows // shrink, start, exact))
    return Job(f"{name}, N = {rows:,}", design, (rows,), others, shrink=shrink)


def plane(noisy, rows, exact=0):
    name = f"{noisy} noisy predictors" if not exact else f"{noisy} noisy beside {exact} exact"
    design, start = partial(d.plane, p=noisy + exact, exact=exact), np.linspace(2, -1, noisy + exact)
    # Explicit true points are many times slower than the marginal likelihood, which one size is enough to show.
    return line(name, design, rows, start, exact, shrink=10 if rows > 1000 else 1, latent=rows <= 1000 or noisy >= 16)


def curve(name, rows):
    shrink, known = (10 if rows > 1000 else 1), d.TIMED_CURVES[name]
    design = partial(d.timed_curve, name=name)
    data = simulate(design, (rows // shrink,))
    arguments = (known.function, known.beta, (data["x"].shape, data["y"].shape), float(np.mean(known.span)))
    latent = partial(peer_models.curve, *arguments, 0, known.bounds)
    others = by_nutpie("true points", latent)
    if rows <= 100 and len(known.beta) > 10:  # it pays only for a basis, and with more rows takes up to a minute
        others |= by_nutpie("true points, low rank", latent, "low_rank")
    if known.nodes:
        others |= by_numpyro("quadrature", partial(peer_models.curve, *arguments, known.nodes, known.bounds))
    return Job(f"{name}, N = {rows:,}", design, (rows,), others, shrink=shrink)


def least_squares(name, design, shape, curve=(), shrink=1):
    others = {"odrpack": (peers.odrpack, curve)}
    return Job(f"`ODR`, {name}", design, shape, others, {"rule": jo.ODR()}, shrink)


def _from_one_gaussian(design, rng, shape):
    return d.Simulated(design(rng, shape[0], population="normal"), {})


def _as_arrays(data):
    """With all that a peer's user could prepare by hand: Gaussians for asymmetric bars, pooled bars, axes of errors."""
    if isinstance(given := data["x"], jo.Dataset):
        data = {axis: part[0, :, 0] for axis, part in zip("xy", given.parts)}
        return data | {
            f"{axis}_{name}": np.nan_to_num(own[j][0])
            for j, axis in enumerate("xy")
            for name, own in (("err", given.sd), ("dof", given.dof))
        }
    found = {name: np.asarray(data[name], float) for name in ("x", "y", "x_limit") if name in data}
    for axis in "xy":
        if isinstance(bars := data[f"{axis}_err"], jo.Asymmetric):
            found |= {f"{axis}_minus": bars.minus, f"{axis}_plus": bars.plus}
            found[f"{axis}_gaussians"] = np.array(three_gaussians(bars.minus, bars.plus))
        elif "err_dof" in data:
            own = data[axis][None], bars[None] ** 2, np.full((1, len(bars)), float(data["err_dof"]))
            found[f"{axis}_err"] = np.sqrt(pool_of(*own, np.ones_like(own[0]), False).shrunk(*own)[0])
        else:
            found[f"{axis}_err"] = bars
        if "row_cov" in data:
            found[f"{axis}_sizes"], found[f"{axis}_axes"] = np.linalg.eigh(data["row_cov"][axis] + np.diag(bars**2))
    if "missing" in data:
        found |= {"x": np.nan_to_num(data["x"]), "x_err": np.where(np.isnan(data["x"]), 1e3, data["x_err"])}
    return found | ({"group": np.eye(4)[data["shared"]["offset"].by]} if "shared" in data else {})


def measured_job(design, rows, marginal=None, latent=None):
    shrink, others = 10 if rows > _NUMPYRO_ROWS else 1, {}
    if marginal:
        others |= by_nutpie("marginal", partial(marginal)) | by_numpyro("marginal", partial(marginal))
    if latent and (shrink == 1 or not marginal):
        others |= by_nutpie("true points", partial(latent, rows // shrink))
    name = f"`{design.__name__}`, N = {rows:,}"
    return Job(name, partial(_from_one_gaussian, design), (rows,), others, shrink=shrink, for_peers=_as_arrays)


def _in_groups(slopes, rng, shape):
    return d.Simulated(grouped.in_groups(rng, [20] * (shape[0] // 20), tau_beta=0.3 * slopes).data, {})


def groups_job(groups, slopes):
    shrink = 10 if groups > 500 else 1
    others = by_nutpie("explicit groups", partial(peer_groups.explicit, groups // shrink, slopes))
    others |= {} if slopes else by_nutpie("marginal", partial(peer_groups.marginal, groups // shrink))
    name = f"{groups:,} groups, {'slopes too' if slopes else 'intercepts'}"
    options = {"model": grouped.BOTH} if slopes else {}
    return Job(name, partial(_in_groups, slopes), (20 * groups,), others, options, shrink)


MEASURED = [
    (measured.asymmetric, of_measured.asymmetric, of_measured.latent_asymmetric),
    (measured.logs, None, of_measured.latent_logs),
    (measured.shared, of_measured.shared, None),
    (measured.err_dof, of_measured.plain, None),
    (measured.replicates, of_measured.replicates, None),
    (measured.x_limit, of_measured.x_limit, None),
    (measured.missing, of_measured.plain, None),
    (measured.cut_in_y, of_measured.cut_in_y, None),
]
DENSE = measured_job(measured.row_cov, 500, None, of_measured.latent_row_cov)
EXPONENTIAL = functions.exponential, np.array([0.85, 0.69, 0.05]), functions.exponential_slopes
WIDE = partial(d.isotropic, beta=np.linspace(2, -2, 20))

GROUPS = {
    "lines": [
        line("per-row errors", d.uneven, 1000),
        line("per-row errors", d.uneven, 100_000, latent=False),
        line("30% limits", d.with_limits, 300, latent=False),
        plain("N = 1,000", (1000,)),
        plain("N = 100,000", (100_000,)),
        plain("1,000 data sets of 1,000 rows", (1000, 1000), shrink=10),
    ],
    "planes": [
        plane(noisy, rows, exact)
        for noisy, exact in ((3, 0), (7, 0), (16, 0), (32, 0), (1, 50))
        for rows in (200, 5000)
    ],
    "curves": [curve(name, rows) for name, known in d.TIMED_CURVES.items() for rows in (known.fewest, 250, 5000)],
    "measured": [
        *(measured_job(design, rows, *forms) for rows in (1000, 100_000) for design, *forms in MEASURED),
        DENSE._replace(peers=DENSE.peers | by_numpyro("true points", partial(of_measured.latent_row_cov, 500))),
        DENSE._replace(
            name="`ODR`, `row_cov`, N = 500", peers={"kafe2": (peers.kafe2, ())}, options={"rule": jo.ODR()}
        ),
    ],
    "groups": [groups_job(groups, slopes) for slopes in (False, True) for groups in (50, 500, 5000)],
    "squares": [
        least_squares("line, N = 300", d.uneven, (300,)),
        least_squares("line, N = 1 million", d.uneven, (10**6,)),
        least_squares("10,000 lines of 100 rows", d.uneven, (10_000, 100), shrink=10),
        least_squares("curve, N = 100,000", d.curve, (10**5,), EXPONENTIAL),
        least_squares("10,000 curves of 100 rows", d.curve, (10_000, 100), EXPONENTIAL, shrink=10),
        Job("`OLS`, 20 predictors, N = 1 million", WIDE, (10**6,), {"lstsq": (peers.lstsq, ())}, {"rule": jo.OLS()}),
    ],
}
