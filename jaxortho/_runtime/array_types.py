"""Arrays' types and shapes, in jaxtyping's notation: "#" allows length 1 where shared, and "_" any length.

On the host, the axis of data sets comes first. Inside a kernel it is gone. The axis of rows always comes last.
"""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Integer, Real, Shaped

# A NumPy array on the host, or a JAX array on an accelerator or inside a kernel.
Array = np.ndarray | jax.Array

# Where the shape depends on the caller. The function's own words then give it.
Floats = Float[Array, "..."]
Mask = Bool[Array, "..."]
# An array, or one number that broadcasts. No static type has the methods of both.
Numbers = Any

Indices = Integer[Array, " _"]  # of some data sets, or of some rows

PerSet = Shaped[Array, " #sets"]
SetMask = Bool[Array, " #sets"]
SetVectors = Real[Array, "#sets _"]
SetMatrices = Real[Array, "#sets _ _"]
SetPositions = Float[Array, "#sets position"]
SetRows = Shaped[Array, "#sets ... #rows"]

Position = Float[Array, " position"]
PerRow = Shaped[Array, " #rows"]
OverRows = Shaped[Array, "... #rows"]
ParameterTable = Float[Array, "... numbers elements"]
ParameterDraws = Float[Array, "#draws parameters"]


# Fills a field of a record that the function at hand does not read.
UNUSED: Any = None
