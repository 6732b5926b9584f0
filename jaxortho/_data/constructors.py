"""The public ways to make a Dataset: from arrays or a table in memory, or from chunks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxortho._data.arguments import Arguments
from jaxortho._data.categories import levels_of_all, with_levels
from jaxortho._data.dataset import Dataset, Layout
from jaxortho._data.further_arguments import shared_keys_of_all, with_shared_keys
from jaxortho._readings.options import entries_of, map_entries
from jaxortho._runtime.exceptions import DataError, require

DATA_OPTIONS: tuple[str, ...] = ("table", "x_err", "y_err", "corr", "cov", "counts", "y_limit", "missing")
DATA_OPTIONS += ("x_limit", "err_dof", "shared", "row_cov", "selection", "groups")


def dataset(
    x: Any,
    y: Any = None,
    *,
    table: Any = None,
    x_err: Any = None,
    y_err: Any = None,
    corr: Any = None,
    cov: Any = None,
    counts: Any = None,
    y_limit: Any = None,
    missing: str = "raise",
    x_limit: Any = None,
    err_dof: Any = None,
    shared: Any = None,
    row_cov: Any = None,
    selection: Any = None,
    groups: Any = None,
) -> Dataset:
    """Rows of data and what is known of their errors. Arrays are referred to, not copied.

    Args:
        x: predictors, `(N,)` or `(N, p)`. A categorical or text column becomes contrasts against its first level.
        y: the response, `(N,)`, or `(N, q)` for a curve with several. `Implicit` models take none.
        table: with a table, any other argument may be column names.
        x_err: standard deviations: a scalar, one for each column or one for each entry; 0 is exact.
            A function of the true value, or of the true `(x, y)`, is evaluated at the fitted true points.
            Bars that differ on the two sides are `Asymmetric(minus, plus)`.
        y_err: the same for y.
        corr: the correlation of the x and y errors, or `{(column, column): value}`.
        cov: the whole error covariance in place of the three above, shared or for each row, y last.
        counts: how often each row occurs; any real number from 0.
        y_limit: -1 where the measured y is only known to lie below the value given, +1 above, else 0;
            or "<", ">" and blanks. A limit needs no error bar.
        missing: for partly missing rows: `"raise"`, `"drop"`, or `"model"`, which integrates a blank predictor over
            the population. Wholly blank rows are always skipped.
        x_limit: as `y_limit`. With several predictors, `{column: marks}` or `(N, p)`.
        err_dof: the bars were estimated, with these degrees of freedom; for all columns, or `{column: dof}`.
        shared: errors that rows have in common, as `{name: Shared(...)}`.
        row_cov: covariances between rows, `(N, N)`, which add to the bars: `{"x": Vx, "y": Vy, "xy": Vxy}`.
            With several predictors, a key is a column or a pair of columns.
        selection: `Above(...)` or `Below(...)`, if rows are present only where a reading passed a cut; or a list.
        groups: each row's key, such as its instrument or patient; or several columns that make it together.
    """
    arguments = {"x": x, "y": y, "x_err": x_err, "y_err": y_err, "corr": corr, "cov": cov}
    arguments |= {"counts": counts, "y_limit": y_limit, "missing": missing, "x_limit": x_limit, "err_dof": err_dof}
    arguments |= {"shared": shared, "row_cov": row_cov, "selection": selection, "groups": groups}
    if any(hasattr(value, "dask") for value in entries_of(arguments)):
        return from_chunks(partial(_dask_chunks, arguments))
    return Arguments(table).dataset(**arguments)


def from_chunks(
    source: Callable[[], Iterable[Any]] | Iterable[Any], x: Any = None, y: Any = None, **options: Any
) -> Dataset:
    """Rows that arrive in chunks, for data larger than memory.

    Args:
        source: a function that returns a fresh iterator on each call, or a collection that can be read
            again. Each chunk is a `Dataset`, an `(x, y)` pair, a dict of `dataset`'s arguments or a table.
        x: where the chunks are tables, the predictors' column names.
        y: the response's column name.
        options: further arguments of `dataset`, applied to every chunk.
    """
    require(
        callable(source) or (isinstance(source, Iterable) and not isinstance(source, Iterator)),
        "source must be readable more than once: pass a function that returns a fresh iterator.",
    )

    def chunks() -> Iterator[Dataset]:
        for chunk in source() if callable(source) else source:
            if x is not None:
                yield dataset(x, y, table=chunk, **options)
            elif isinstance(chunk, dict):
                yield as_dataset(chunk.get("x"), chunk.get("y"), _without(chunk, "x", "y") | options)
            else:
                require(
                    isinstance(chunk, Dataset) or (isinstance(chunk, tuple) and len(chunk) == 2),
                    "Each chunk must be a Dataset, an (x, y) pair or a dict. For tables, name x and y.",
                )
                pair = (chunk, None) if isinstance(chunk, Dataset) else chunk
                yield as_dataset(pair[0], pair[1], options)

    first = next(chunks(), None)
    if first is None:
        raise DataError("There are no rows: the source gave no chunks.")
    require(not first.row_cov, "row_cov needs rows that are held in memory. Give shared errors as shared=.")
    require(first.groups is None, "groups needs rows that are held in memory, since a group may span chunks.")
    if not (first.layout.shared_keys or first.layout.categories):
        return replace(first.pick_rows(np.arange(0)), chunks=chunks)
    alike = with_labels_of([own.layout for own in chunks()])
    return replace(alike(first.pick_rows(np.arange(0))), chunks=lambda: map(alike, chunks()))


def with_labels_of(layouts: list[Layout]) -> Callable[[Dataset], Dataset]:
    """Gives a chunk, or a batch's member, the levels and the shared errors' keys of all of them."""
    keys, levels = shared_keys_of_all(layouts), levels_of_all(layouts)
    return lambda data: with_levels(with_shared_keys(data, keys), levels)


def _without(mapping: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def check_options(options: dict[str, Any]) -> None:
    unknown = sorted(_without(options, *DATA_OPTIONS))
    require(not unknown, f"Unknown arguments {unknown}. The data's options are {', '.join(DATA_OPTIONS)}.")


def as_dataset(x: Any, y: Any, options: dict[str, Any]) -> Dataset:
    check_options(options)
    if not isinstance(x, Dataset):
        return dataset(x, y, **options)
    require(y is None and not options, "A Dataset is complete: give y and the errors when you make it.")
    return x


def _dask_chunks(arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    import dask

    lazy = [value for value in entries_of(arguments) if hasattr(value, "dask")]
    require(
        all(hasattr(value, "chunks") and np.isfinite(value.shape[0]) for value in lazy),
        "Dask input must be arrays of known length: use to_dask_array(lengths=True) or compute_chunk_sizes().",
    )
    size = lazy[0].shape[0]

    def part(rows: slice, value: Any) -> Any:
        return value[rows] if getattr(value, "shape", ())[:1] == (size,) else value

    edges = np.cumsum([0, *lazy[0].chunks[0]])
    for start, stop in zip(edges, edges[1:]):
        yield dask.compute(map_entries(partial(part, slice(start, stop)), arguments))[0]
