"""Estimates as tables: plain text, pandas and LaTeX."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxortho._data.keys import key_as_text
from jaxortho._runtime.array_types import Floats

MOST_LINES = 20  # of a printed table

_LATEX_TEXT = {character: rf"\{character}" for character in "$%_&#{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "\n": " ",
}


def latex_text(text: str) -> str:
    return "".join(_LATEX_TEXT.get(character, character) for character in text)


def rounded(value: float, error: float) -> str:
    """To the error's second digit."""
    if not (np.isfinite(value) and np.isfinite(error) and error > 0):
        return f"{value:.10g}"
    decimals = 1 - math.floor(math.log10(error))
    if -4 <= decimals <= 7:
        return f"{value:.{max(decimals, 0)}f}"
    return f"{value:.{min(max(math.floor(math.log10(abs(value) or error)) + decimals, 1), 15)}e}"


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    cells = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in cells)


def shortened(rows: list[list[str]], count: int) -> str:
    """The heading and the first rows of a table that has `count`."""
    return aligned(rows) + f"\n... and {count - len(rows) + 1:,} more" * (count >= len(rows))


def by_key(labels: Iterable[str], estimate: Floats, stderr: Floats, low: Floats, high: Floats) -> dict[str, Any]:
    """Four columns for each label, from arrays of (keys, labels)."""
    columns: dict[str, Any] = {}
    for label, *own in zip(labels, estimate.T, stderr.T, low.T, high.T):
        columns |= {label + suffix: values for suffix, values in zip(("", "_stderr", "_low", "_high"), own)}
    return columns


def rounded_table(columns: Mapping[str, Any], labels: Sequence[str]) -> str:
    """Of columns that are `by_key`."""
    rows = [["", *(title for label in labels for title in (label, "stderr"))]]
    for index, key in enumerate(columns["key"][:MOST_LINES]):
        pairs = [(columns[label][index], columns[f"{label}_stderr"][index]) for label in labels]
        rows.append([key_as_text(key), *(rounded(own, pair[1]) for pair in pairs for own in pair)])
    return shortened(rows, len(columns["key"]))


def as_pandas(labels: Sequence[str], estimate: Floats, stderr: Floats, low: Floats, high: Floats) -> Any:
    import pandas as pd

    columns = {"estimate": estimate, "stderr": stderr, "low": low, "high": high}
    return pd.DataFrame(columns, pd.Index(labels, name="parameter"))


def as_latex(labels: Sequence[str], estimate: Floats, stderr: Floats, low: Floats, high: Floats, level: float) -> str:
    """A tabular that needs no package."""

    def number(value: float, error: float) -> str:
        digits, _, power = rounded(value, error).replace("inf", r"\infty").partition("e")
        return rf"${digits} \times 10^{{{int(power)}}}$" if power else f"${digits}$"

    lines = [rf"& Estimate & Standard error & {100 * level:g}\% interval \\", r"\hline"]
    for label, value, error, *ends in zip(labels, estimate, stderr, low, high):
        interval = f"[{', '.join(number(end, error) for end in ends)}]"
        rest = f"{number(error, error)} & {interval}" if error != 0 else "fixed &"
        # The braces keep a label that starts with [ or * from being read as an option of the line before.
        lines.append(rf"{{}}{latex_text(label)} & {number(value, error)} & {rest} \\")
    return "\n".join([r"\begin{tabular}{lrrr}", r"\hline", *lines, r"\hline", r"\end{tabular}"])
