"""Rows on disk, in chunks, on several devices and in several processes give the single fit."""

import socket
from functools import cache
from types import SimpleNamespace

import dask.array as da
import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import jaxortho as jo
from tests.scale_out_worker import ROWS, results
from tests.support import LIMIT, assert_same, errors_between, output_of, simulate, start_python

ODR = jo.ODR()


def pieces(data, edges):
    return [{name: values[a:b] for name, values in data.items()} for a, b in zip(edges, edges[1:])]


def test_sources_equal_arrays(tmp_path):
    expected = jo.fit(**ROWS, rule=ODR)
    pq.write_table(pa.table(ROWS), tmp_path / "rows.parquet")
    np.save(tmp_path / "x.npy", ROWS["x"])
    sources = [
        jo.from_chunks(pieces(ROWS, [0, 1, 1, 700, 39_000, 40_000])),
        jo.from_chunks(
            lambda: pq.ParquetFile(tmp_path / "rows.parquet").iter_batches(9000), **{name: name for name in ROWS}
        ),
        jo.dataset(**{name: da.from_array(values, 15_000) for name, values in ROWS.items()}),
        jo.dataset(**ROWS | {"x": np.load(tmp_path / "x.npy", mmap_mode="r")}),
    ]
    for source in sources:
        assert_same(jo.fit(source, rule=ODR), expected)


def test_moments_take_one_pass_and_calibration_another():
    data, read = simulate("standard", 100_000), []

    def source():
        for piece in pieces(data, range(0, 100_001, 25_000)):
            read.append(piece)
            yield piece

    chunks = jo.from_chunks(source)
    read.clear()
    assert_same(jo.fit(chunks), jo.fit(**data), 1e-6)
    assert len(read) == 8


def test_faults_in_chunks():
    with pytest.raises(jo.DataError, match="more than once"):
        jo.from_chunks(iter([]))
    with pytest.raises(jo.DataError, match="y is infinite in row 39999"):
        jo.fit(jo.from_chunks(pieces(ROWS | {"y": np.append(ROWS["y"][:-1], np.inf)}, [0, 20_000, 40_000])))


on_one_device = cache(results)


def assert_as_here(path):
    found, expected = np.load(path), on_one_device()
    for name in ("rows", "stepped", "batch"):
        assert_allclose(found[name], expected[name], rtol=1e-9)
    assert errors_between(found["draws"], expected["draws"]) < LIMIT


def test_sharded_over_devices(tmp_path):
    output_of(start_python("-m", "tests.scale_out_worker", tmp_path / "found.npz", JAX_NUM_CPU_DEVICES="4"))
    assert_as_here(tmp_path / "found.npz")


def test_a_device_without_float64_is_refused_and_never_chosen(monkeypatch):
    cpu, tpu = jax.devices(), [SimpleNamespace(platform="tpu")]
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: cpu if backend == "cpu" else tpu)
    assert jo.fit(*jo.standard_example(), rule=ODR).ok
    with pytest.raises(jo.DataError, match="float64, which tpu lacks"):
        jo.fit(*jo.standard_example(), device="tpu")


def test_two_unlike_processes(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    workers = [start_python("-m", "tests.scale_out_worker", tmp_path / f"{rank}.npz", address, rank) for rank in (0, 1)]
    for rank, worker in enumerate(workers):
        output_of(worker)
        assert_as_here(tmp_path / f"{rank}.npz")
