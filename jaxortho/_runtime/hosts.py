"""Exchanging summaries between the processes of one `jax.distributed` job."""

import pickle
from typing import Any

import numpy as np

from jaxortho._runtime.arrays import next_power_of_two


def from_all_hosts(summary: Any) -> list[Any]:
    """Each process's summary, in order. They differ in shape, so they travel between the job's hosts as bytes."""
    from jax.experimental.multihost_utils import process_allgather

    mine = np.frombuffer(pickle.dumps(summary), np.uint8)
    sizes = np.ravel(process_allgather(np.array(mine.size)))
    everyone = process_allgather(np.pad(mine, (0, next_power_of_two(sizes.max()) - mine.size)))
    return [pickle.loads(np.asarray(own[:size]).tobytes()) for own, size in zip(everyone, sizes)]
