"""The demo: the standard example, fitted four ways beside the truth."""

from typing import Any

import jaxortho as jo
from jaxortho._examples import SLOPES, plain_model
from jaxortho._results.report import aligned


def main() -> None:
    x, y = jo.standard_example()
    ways: dict[str, dict[str, Any]] = {
        "default": {},
        "plain model": {"model": plain_model()},
        "ODR": {"rule": jo.ODR()},
        "least squares": {"rule": jo.OLS()},
    }
    fits = {name: jo.fit(x, y, **options) for name, options in ways.items()}
    rows = [["", *fits["default"].labels[:4]], ["truth", *(f"{value:g}" for value in (*SLOPES, 0))]]
    for name, fit in fits.items():
        rows.append([name, *(f"{a:.2f} +/- {b:.2f}" for a, b in zip(fit.figures.estimate[:4], fit.figures.stderr))])
    print(fits["default"], aligned(rows), sep="\n\n")


if __name__ == "__main__":
    main()
