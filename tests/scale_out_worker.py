"""Run by test_scale_out: `python -m tests.scale_out_worker OUTPUT [COORDINATOR RANK]`."""

import sys

import jax
import numpy as np

import jaxortho as jo
from tests.support import flat_draws, simulate

ROWS = simulate("uneven", 40_000)


def results(share=slice(None), **options):
    rows = {name: values[share] for name, values in ROWS.items()}
    return {
        "rows": jo.fit(**rows, rule=jo.ODR(), **options).figures.estimate,
        "draws": flat_draws(jo.fit(**rows, model=jo.Linear(population="flat"), **options)),
        "batch": jo.fit_many(*jo.standard_example(500, sets=70), rule=jo.ODR(), **options).figures.estimate,
    }


if __name__ == "__main__":
    output, *cluster = sys.argv[1:]
    if cluster:
        jax.distributed.initialize(cluster[0], 2, int(cluster[1]), coordinator_bind_address=cluster[0])
        np.savez(output, **results([slice(15_000), slice(15_000, None)][int(cluster[1])], distributed=True))
    else:
        assert jax.device_count() == 4
        np.savez(output, **results())
