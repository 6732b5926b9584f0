"""Check a user's function by tracing it once, and say what to change if JAX cannot."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from jaxortho._data.dataset import Layout
from jaxortho._model.user_function import UserFunction
from jaxortho._runtime.exceptions import DataError, require
from jaxortho._runtime.snapshot import Snapshot, trace_of

_SWAPPED = "Its arguments look swapped: scipy.odr's order is (beta, x), and here it is (x, params)."
# JAX's primitives that compile into one native loop. The first are defined on both sides of any point.
_WITHOUT_EDGE = {
    *("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "integer_pow", "square", "exp", "expm1", "erf"),
    *("logistic", "sin", "cos", "tanh", "lt", "le", "gt", "ge", "eq", "ne", "select_n", "and", "or", "not"),
    *("slice", "squeeze", "broadcast_in_dim", "concatenate", "stack", "unstack", "reduce_sum", "dot_general"),
    *("convert_element_type", "jit"),
}
_ARITHMETIC = _WITHOUT_EDGE | {"pow", "sqrt", "rsqrt", "log", "log1p", "lgamma"}


def trace(model: Any, layout: Layout, shapes: dict[str, tuple[int, ...]]) -> UserFunction:
    """The function as it is now, once it is known to suit the data."""
    as_dict = isinstance(model.start, Mapping)
    params = {name: _blank(shape) for name, shape in shapes.items()}
    arguments: list[Any] = [_blank(() if layout.scalar_x else (layout.p,)), params if as_dict else params["beta"]]
    if not model.has_surface:
        arguments.insert(1, _blank(() if layout.scalar_y else (layout.q,)) if layout.q else None)
    signature = (
        "log_prob(x, y, params)" if not model.has_surface else "g(point, params)" if not layout.q else "f(x, params)"
    )
    require(not _named_as_in_scipy(model.function), f"The model's function must be {signature}. {_SWAPPED}")
    outputs = max(layout.q, 1) if model.has_surface else 1
    try:
        snapshot = Snapshot(model.function, arguments)
    except (jax.errors.TracerBoolConversionError, jax.errors.NonConcreteBooleanIndexError) as error:
        raise DataError(f"{signature} branches on a value. Use jnp.where(condition, a, b).") from error
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise DataError(
            f"{signature} calls NumPy, SciPy or math on its arguments, which JAX cannot differentiate. "
            "Use jax.numpy: jnp.exp for np.exp or math.exp, and so on."
        ) from error
    except Exception as error:
        hint = _SWAPPED if _works(model.function, arguments[::-1], outputs) else _arguments(arguments, shapes, as_dict)
        raise DataError(f"{signature} failed with {type(error).__name__}: {error}. {hint}") from error
    result = snapshot.result
    if result.size != outputs or result.ndim > 1 or result.dtype.kind == "c":
        hint = _SWAPPED if _works(model.function, arguments[::-1], outputs) else _arguments(arguments, shapes, as_dict)
        wanted = "one real number" if outputs == 1 else f"{outputs} real numbers"
        raise DataError(f"{signature} returned {result.str_short()} for one row; it must return {wanted}. {hint}")
    if snapshot.primitives & {"dynamic_slice", "gather"}:
        _refuse_index_past_the_end(model.function, arguments, f"{signature} reads past the end of x or of start")
    traits = (
        snapshot.primitives <= _ARITHMETIC,
        snapshot.has_nan or not snapshot.primitives <= _WITHOUT_EDGE,
        snapshot.width,
        snapshot.cost,
    )
    label = getattr(model.function, "__name__", "<lambda>").replace("<lambda>", "that was given")
    return UserFunction(
        snapshot, tuple(shapes), as_dict, layout.scalar_x, layout.scalar_y, snapshot.identity, label, *traits
    )


def accepts(model: Any, layout: Layout, shapes: dict[str, tuple[int, ...]]) -> bool:
    try:
        trace(model, layout, shapes)
    except DataError:
        return False
    return True


def _refuse_index_past_the_end(function: Callable[..., Any], arguments: list[Any], message: str) -> None:
    """JAX would quietly take the last element. NumPy tells."""
    try:
        jax.eval_shape(lambda: function(*jax.tree.map(lambda blank: np.ones(blank.shape), arguments)))
    except IndexError as error:
        raise DataError(f"{message}: {error}.") from None
    except Exception:
        pass  # the function needs JAX's own arrays


def _blank(shape: tuple[int, ...]) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float64)


def _works(function: Callable[..., Any], arguments: list[Any], outputs: int) -> bool:
    try:
        return bool(trace_of(function, arguments).out_avals[0].size == outputs)
    except Exception:
        return False


def _named_as_in_scipy(function: Callable[..., Any]) -> bool:
    names = [name.lower() for name in inspect.signature(function).parameters] if inspect.isfunction(function) else []
    return len(names) == 2 and names[1] == "x"


def _arguments(arguments: list[Any], shapes: dict[str, tuple[int, ...]], as_dict: bool) -> str:
    x = f"of shape {arguments[0].shape}" if arguments[0].shape else "a scalar"
    params = f"a dict of {list(shapes)}" if as_dict else f"an array of shape {shapes['beta']}"
    return f"It sees one row at a time: x is {x}, and params is {params}."
