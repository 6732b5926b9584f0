"""Run by test_shapes: `python -m tests.shape_worker PATTERN` makes fits while array annotations are checked.

It prints each annotation that was broken, and then how many were checked.
"""

import inspect
import sys
import warnings
from functools import wraps
from typing import get_args, get_origin

from jaxtyping import AbstractArray, install_import_hook

BROKEN, CHECKED = set(), set()


def is_shaped(annotation):
    members = get_args(annotation) if get_origin(annotation) not in (None, tuple, list, dict) else ()
    return any(isinstance(own, type) and issubclass(own, AbstractArray) for own in members)


def check(function, name, value, annotation):
    if get_origin(annotation) is tuple and ... not in get_args(annotation):
        for entry, own in zip(value, get_args(annotation)):
            check(function, name, entry, own)
    elif is_shaped(annotation):
        CHECKED.add((function.__module__, function.__qualname__, name))
        if not isinstance(value, get_args(annotation)):
            BROKEN.add(f"{function.__module__}.{function.__qualname__}: {name} is {getattr(value, 'shape', value)}")


def checked(function):
    """jaxtyping binds the axes' names for the length of a call."""
    signature = inspect.signature(function)

    @wraps(function)
    def call(*arguments, **options):
        for name, value in signature.bind(*arguments, **options).arguments.items():
            check(function, name, value, signature.parameters[name].annotation)
        result = function(*arguments, **options)
        if result is not None:
            check(function, "the result", result, signature.return_annotation)
        return result

    return call


if __name__ == "__main__":
    with install_import_hook("jaxortho", "__main__.checked"):
        import numpy as np

        from jaxortho._inference.outcome import describe
        from tests.answers import answers

        warnings.simplefilter("ignore")
        list(answers(sys.argv[1]))
        try:  # a position without its axis of data sets
            describe(None, np.zeros(3))
        except (AttributeError, TypeError):
            print(*sorted(BROKEN), len(CHECKED), sep="\n")
