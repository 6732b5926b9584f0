"""A user's function or prior as it is now: its JAX trace, with copies of the arrays that it closes over.

Compiled code is kept by what a snapshot computes, and not by which object it came from. So a function that is defined
again is not compiled again, one whose globals changed is, and nothing that changes later can reach a fit.
"""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_NANOSECONDS = {"exp": 1, "tanh": 1, "logistic": 2, "log": 3, "log1p": 3, "sin": 8, "cos": 8, "pow": 10, "lgamma": 30}
_NANOSECONDS |= {"while": 1000, "scan": 1000, "pure_callback": 1000}


class Snapshot:
    """It pickles as the function itself."""

    def __init__(self, function: Callable[..., Any], blanks: list[Any]) -> None:
        """`blanks` have the shapes of the arguments."""
        self.function, self.blanks = function, blanks
        traced = _in_float64(function, blanks)
        (self.result,), self.jaxpr = traced.out_avals, traced.jaxpr
        # JAX remembers a NumPy array's precision for as long as a trace holds it, so the originals are let go.
        self.constants = [np.array(own) if isinstance(own, np.ndarray) else own for own in traced.consts]
        if hasattr(self.jaxpr, "consts"):  # on newer JAX they are part of the jaxpr
            self.jaxpr = self.jaxpr.replace(consts=self.constants)
        equations = [equation for jaxpr in _nested(traced) for equation in jaxpr.eqns]
        self.primitives, self.identity = {equation.primitive.name for equation in equations}, _identity(traced)
        self.width = max((own.aval.size for equation in equations for own in equation.outvars), default=1)
        self.cost = sum(map(_cost, equations))
        numbers = [*self.constants, *(getattr(own, "val", 0) for equation in equations for own in equation.invars)]
        self.has_nan = not all(np.isfinite(own).all() for own in numbers)  # or infinity, as in where(x > 0, y, nan)
        if "custom_jvp_call" in self.primitives:  # a rule for a derivative shows only in the derivative's trace
            self.identity += _identity(trace_of(lambda *inputs: jax.jvp(self, inputs, inputs)[1], blanks))

    def __call__(self, *arguments: Any) -> Any:
        return jax.core.eval_jaxpr(self.jaxpr, self.constants, *jax.tree.leaves(arguments))[0].astype(float)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.function, self.blanks)


def _restored(function: Callable[..., Any], blanks: list[Any]) -> Snapshot:
    with jax.enable_x64(True):
        return Snapshot(function, blanks)


def trace_of(function: Callable[..., Any], blanks: list[Any]) -> Any:
    return jax.make_jaxpr(lambda *inputs: jnp.asarray(function(*inputs)))(*blanks)


_single_by_choice: set[str] = set()


def _in_float64(function: Callable[..., Any], blanks: list[Any]) -> Any:
    """While the user's own compiled code holds a NumPy array in single precision, JAX hands it so to this trace too.

    Only clearing JAX's caches tells that from an array which is single by choice, so that is done once for a function.
    """
    traced = trace_of(function, blanks)
    single = any(
        isinstance(own, np.ndarray) and own.dtype in (np.float32, np.int32, np.complex64) for own in traced.consts
    )
    if not single or str(traced.jaxpr) in _single_by_choice:
        return traced
    del traced
    jax.clear_caches()
    gc.collect()
    traced = trace_of(function, blanks)
    _single_by_choice.add(str(traced.jaxpr))
    return traced


def _cost(equation: Any) -> float:
    """In nanoseconds, very roughly."""
    each = _NANOSECONDS.get(equation.primitive.name, 0.1)
    return sum(
        each * own.aval.size * (10 if jnp.issubdtype(own.aval.dtype, np.complexfloating) else 1)
        for own in equation.outvars
    )


def _nested(traced: Any) -> Iterator[Any]:
    """The traced function and all that it calls."""
    yield traced
    for inner in jax.tree.leaves([equation.params for equation in traced.eqns]):
        yield from _nested(inner) if hasattr(inner, "eqns") else ()


def _identity(traced: Any) -> tuple[Any, ...]:
    """Its text, the arrays that it closes over, and the Python functions that it calls back."""
    arrays: list[Any] = []
    callbacks = []
    for jaxpr in _nested(traced):
        arrays += getattr(jaxpr, "consts", ())
        arrays += [own.val for equation in jaxpr.eqns for own in equation.invars if np.ndim(getattr(own, "val", 0))]
        callbacks += [equation.params["callback"] for equation in jaxpr.eqns if "callback" in equation.params]
    return str(traced.jaxpr), *(np.asarray(array).tobytes() for array in arrays), *callbacks
