"""Run by test_scale_out: `python -m tests.scale_out_worker OUTPUT [COORDINATOR RANK]`."""

import sys
from dataclasses import replace
from unittest import mock

import jax
import numpy as np
import pytest

import jaxortho as jo
from jaxortho._pipeline import batch as _batch
from jaxortho._runtime import engine as _engine
from tests.support import flat_draws, simulate

ROWS, ODR = simulate("uneven", 40_000), jo.ODR()
FIRST = 15_000  # rows on the first of two hosts
STEPPED = {"x": ROWS["x"], "y": ROWS["y"], "x_err": 0.5, "y_err": np.repeat([1.0, 2.0], [FIRST, 40_000 - FIRST])}
BATCH = jo.standard_example(500, sets=300)


def results(rows=ROWS, stepped=STEPPED, **options):
    return {
        "rows": jo.fit(**rows, rule=ODR, **options).figures.estimate,
        "stepped": jo.fit(**stepped, rule=ODR, **options).figures.estimate,
        "draws": flat_draws(jo.fit(**rows, model=jo.Linear(population="flat"), **options)),
        "batch": jo.fit_many(*BATCH, rule=ODR, **options).figures.estimate,
    }


def on_unlike_hosts(address, rank):
    """They differ in their cores, their numbers of rows and an error that each gives as one number."""
    jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
    _batch.CORES = (1, 16)[rank]
    rows = {name: np.split(values, [FIRST])[rank] for name, values in ROWS.items()}
    found = results(rows, {"x": rows["x"], "y": rows["y"], "x_err": 0.5, "y_err": 1.0 + rank}, distributed=True)
    with pytest.raises(jo.DataError, match="On process 1: y is infinite in row 0"):
        jo.fit(rows["x"], np.append(np.inf if rank else 0, rows["y"][1:]), rule=ODR, distributed=True)
    with pytest.raises(jo.DataError, match="column order"):
        jo.fit(["x", "x_err"][:: 1 - 2 * rank], "y", table=rows, rule=ODR, distributed=True)
    return found


def devices_used(task):
    with mock.patch.object(_engine, "compiled", wraps=_engine.compiled) as compiled:
        task()
    return {call.args[2] for call in compiled.call_args_list}


def on_several_devices():
    """The first device stands for the host's CPU, and two others for GPUs that are chosen automatically."""
    host, spare, *cards = jax.devices()
    small = {"x": BATCH[0][0], "y": BATCH[1][0], "rule": ODR}
    with jax.default_device(spare):
        assert devices_used(lambda: jo.fit(**small)) == {(spare,)}
    with jax.set_mesh(jax.make_mesh((4,), ("theirs",))):
        assert jo.fit(**small).ok
    fits = jo.fit_many(BATCH[0][:3], BATCH[1][:3], rule=ODR, device=spare)
    assert devices_used(lambda: fits[1]) == {(spare,)}
    assert devices_used(lambda: jo.fit(**ROWS, rule=ODR)) >= {tuple(jax.devices())}

    on = _engine.Engine.on
    _engine.Engine.accelerated = property(lambda engine: engine.devices[0] != host)
    _engine.Engine.block_rows = 2**15
    _engine.Engine.on = lambda device: replace(on(device), devices=tuple(cards), vectorise=True)
    found = {}
    used = devices_used(lambda: found.update(results()))
    assert used >= {(host,), tuple(cards)}
    with mock.patch.object(jax, "local_devices", without_a_cpu(cards)):
        assert (host,) not in devices_used(lambda: jo.fit(**small))
    return found


def without_a_cpu(cards):
    def local_devices(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return cards

    return local_devices


if __name__ == "__main__":
    output, *cluster = sys.argv[1:]
    np.savez(output, **(on_unlike_hosts(cluster[0], int(cluster[1])) if cluster else on_several_devices()))
