"""Check a user's function by tracing it once, and say what to change if JAX cannot."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxortho._dataset import Layout
from jaxortho._errors import DataError, require
from jaxortho._form import UserFunction
from jaxortho._models import Curve, Custom, Implicit

_SWAPPED = "Its arguments look swapped: scipy.odr's order is (beta, x), and here it is (x, params)."
_ARITHMETIC = {
    *("add", "sub", "mul", "div", "neg", "abs", "sign", "max", "min", "pow", "integer_pow", "square", "sqrt", "rsqrt"),
    *("exp", "expm1", "log", "log1p", "logistic", "sin", "cos", "tanh", "lt", "le", "gt", "ge", "eq", "ne", "select_n"),
    *("slice", "squeeze", "broadcast_in_dim", "concatenate", "reduce_sum", "convert_element_type", "jit"),
    "lgamma",
}


class _Call:
    """Runs a function's trace. It pickles as the function itself."""

    def __init__(self, function: Callable[..., Any], blanks: list[Any], traced: Any = None) -> None:
        self.function, self.blanks, self.traced = function, blanks, traced

    def __call__(self, *arguments: Any) -> Any:
        self.traced = self.traced or _jaxpr(self.function, self.blanks)
        return jaxpr_as_fun(self.traced)(*jax.tree.leaves(arguments))[0].astype(float)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Call, (self.function, self.blanks)


def trace(model: Curve | Custom, layout: Layout, shapes: dict[str, tuple[int, ...]]) -> UserFunction:
    """The function as it is now. Compiled code is kept by what it computes, not by which object it is.

    So a function that is defined again is not compiled again, and one whose globals changed is.
    """
    as_dict = isinstance(model.start, Mapping)
    params = {name: _blank(shape) for name, shape in shapes.items()}
    arguments: list[Any] = [_blank(() if layout.scalar_x else (layout.p,)), params if as_dict else params["beta"]]
    if isinstance(model, Custom):
        arguments.insert(1, _blank(() if layout.scalar_y else (layout.q,)) if layout.q else None)
    signature = (
        "log_prob(x, y, params)"
        if isinstance(model, Custom)
        else "g(point, params)"
        if not layout.q
        else "f(x, params)"
    )
    require(not _named_as_in_scipy(model.function), f"The model's function must be {signature}. {_SWAPPED}")
    outputs = 1 if isinstance(model, Custom | Implicit) else layout.q
    try:
        traced = _jaxpr(model.function, arguments)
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
    (result,) = traced.out_avals
    if result.size != outputs or result.ndim > 1 or result.dtype.kind == "c":
        hint = _SWAPPED if _works(model.function, arguments[::-1], outputs) else _arguments(arguments, shapes, as_dict)
        wanted = "one real number" if outputs == 1 else f"{outputs} real numbers"
        raise DataError(f"{signature} returned {result.str_short()} for one row; it must return {wanted}. {hint}")
    primitives = {equation.primitive.name for jaxpr in _nested(traced) for equation in jaxpr.eqns}
    if primitives & {"dynamic_slice", "gather"}:
        _refuse_index_past_the_end(model.function, arguments, f"{signature} reads past the end of x or of start")
    identity = str(traced.jaxpr), tuple(np.asarray(constant).tobytes() for constant in _constants(traced))
    call = _Call(model.function, arguments, traced)
    plain = primitives <= _ARITHMETIC
    label = getattr(model.function, "__name__", "<lambda>").replace("<lambda>", "that was given")
    return UserFunction(call, tuple(shapes), as_dict, layout.scalar_x, layout.scalar_y, identity, label, plain)


def accepts(model: Curve | Custom, layout: Layout, shapes: dict[str, tuple[int, ...]]) -> bool:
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


def _jaxpr(function: Callable[..., Any], arguments: list[Any]) -> Any:
    return jax.make_jaxpr(lambda *inputs: jnp.asarray(function(*inputs)))(*arguments)


def _nested(traced: Any) -> Iterator[Any]:
    """The traced function and all that it calls."""
    yield traced
    for inner in jax.tree.leaves([equation.params for equation in traced.eqns]):
        yield from _nested(inner) if hasattr(inner, "eqns") else ()


def _constants(traced: Any) -> Iterator[Any]:
    """The arrays that the function closes over."""
    for jaxpr in _nested(traced):
        yield from getattr(jaxpr, "consts", ())
        yield from (own.val for equation in jaxpr.eqns for own in equation.invars if np.ndim(getattr(own, "val", 0)))


def _works(function: Callable[..., Any], arguments: list[Any], outputs: int) -> bool:
    try:
        return bool(_jaxpr(function, arguments).out_avals[0].size == outputs)
    except Exception:
        return False


def _named_as_in_scipy(function: Callable[..., Any]) -> bool:
    names = [name.lower() for name in inspect.signature(function).parameters] if inspect.isfunction(function) else []
    return len(names) == 2 and names[1] == "x"


def _arguments(arguments: list[Any], shapes: dict[str, tuple[int, ...]], as_dict: bool) -> str:
    x = f"of shape {arguments[0].shape}" if arguments[0].shape else "a scalar"
    params = f"a dict of {list(shapes)}" if as_dict else f"an array of shape {shapes['beta']}"
    return f"It sees one row at a time: x is {x}, and params is {params}."
