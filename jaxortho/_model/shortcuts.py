"""The fast paths that rest on assumptions. One is taken only if the surface, the noise and the population all allow it.

So a new part is slow until it opts in, and never wrong.
"""

from enum import Flag, auto


class Shortcut(Flag):
    NONE = 0
    MOMENTS = auto()  # with equal errors and no limits, a row's log-likelihood is quadratic in the row
    POLYNOMIALS = auto()  # the likelihood is smooth, so a polynomial may stand in for it
    SUBSAMPLES = auto()  # rows are independent, so some may stand in for all
    STAND_INS = POLYNOMIALS | SUBSAMPLES
    CALIBRATION = auto()  # rows are independent, and their residuals are as `_calibration` takes them to be
    GIVEN_X = auto()  # x is one Gaussian whatever the parameters of the surface and of vertical noise
    ALL = MOMENTS | STAND_INS | CALIBRATION | GIVEN_X
