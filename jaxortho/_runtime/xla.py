"""What XLA needs to be told: where to keep compiled code, and which kernels to run as one native loop."""

import os
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache
from jax.experimental.xla_metadata import set_xla_metadata
from jax.flatten_util import ravel_pytree

# kernel(static, *shared, *arguments of one data set)
Kernel = Callable[..., Any]

# Where the CPU has them, they make a pass over rows half as quick again.
_WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}


def enable_cache(directory: str | os.PathLike[str]) -> None:
    """Keep compiled code in `directory`, so that later processes start sooner.

    This turns on JAX's persistent cache, which holds for the whole process.
    """
    compilation_cache.reset_cache()  # or an earlier directory would stay in use
    jax.config.update("jax_compilation_cache_dir", os.path.expanduser(directory))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.0)


def loops(kernel: Kernel, where: Callable[[Any], bool] = attrgetter("plain_arithmetic")) -> Kernel:
    """Marks a kernel that spends its time in a long loop of tiny steps, `where` its static half allows one."""
    kernel.loops_where = where  # type: ignore[attr-defined]
    return kernel


def fusable(kernel: Kernel, static: Any) -> bool:
    return hasattr(kernel, "loops_where") and kernel.loops_where(static)


def jitted(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(function, compiler_options=_WIDE_VECTORS)


def as_one_loop(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile to one native function. Before JAX 0.12, the CPU runtime schedules every tiny step apart."""

    def fused(*inputs: Any) -> Any:
        # One operand, which is always read: XLA aborts if such a call has one that is not.
        flat, unravel = ravel_pytree(inputs)
        result = jax.jit(lambda flat: function(*unravel(flat)))(flat)
        return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")

    fused.__name__ = function.__name__
    # Nor can it hold calls into the YNNPACK library.
    return jax.jit(fused, compiler_options=_WIDE_VECTORS | {"xla_cpu_experimental_ynn_fusion_type": ""})
