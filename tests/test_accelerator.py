"""The accelerator's path, with device arrays and one vmap, run on the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxortho as jo
from benchmarks.designs import fit_many
from benchmarks.gpu import on_device
from jaxortho._runtime.engine import Engine
from tests.support import simulate


def as_if_on_a_gpu(monkeypatch):
    on = Engine.on
    monkeypatch.setattr("jaxortho._data.columns._on_accelerator", lambda _: True)
    monkeypatch.setattr(Engine, "accelerated", True)
    monkeypatch.setattr(Engine, "block_rows", 2**15)
    monkeypatch.setattr(Engine, "on", lambda _: Engine(on(None).devices, vectorise=True))


@pytest.mark.parametrize(
    ("design", "shape", "rule"),
    [("uneven", (70_000,), jo.ODR()), ("uneven", (70_000,), jo.NUTS()), ("standard", (8, 500), jo.NUTS(draws=400))],
)
def test_equals_the_host_path(design, shape, rule, monkeypatch):
    data = simulate(design, *shape) | ({} if rule == jo.ODR() else {"model": jo.Linear(population="flat")})
    fit = fit_many if len(shape) > 1 else lambda data, **options: jo.fit(**data, **options)
    host = fit(data, rule=rule)
    as_if_on_a_gpu(monkeypatch)
    found = fit(data if rule == jo.ODR() else data | on_device(data), rule=rule)
    assert type(found.figures.estimate) is np.ndarray
    if rule == jo.ODR():
        assert_allclose(found.figures.estimate, host.figures.estimate, rtol=1e-9)
    else:
        error = 1.25 * host.figures.stderr * np.sqrt(2 / (rule.chains * rule.draws))
        assert (abs(found.figures.estimate - host.figures.estimate) < 4.5 * error).all()
