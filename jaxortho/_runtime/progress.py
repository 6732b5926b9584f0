"""A progress bar that appears only once a fit has taken two seconds."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jaxortho._runtime.exceptions import require_choice

DELAY_SECONDS = 2.0

_current: ContextVar[Any] = ContextVar("progress", default=None)


@contextmanager
def progress_bar(progress: bool | str, members: int | None = None) -> Iterator[None]:
    """With `members` the bar counts data sets; otherwise it follows the stages of one fit."""
    require_choice("progress", progress, ("auto", True, False))
    watched = "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()
    if not (watched if progress == "auto" else progress):
        yield
        return
    from tqdm import tqdm

    delay = DELAY_SECONDS if progress == "auto" else 0.0
    style = None if members else "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(
        desc="fitting", total=members or 1.0, delay=delay, leave=False, miniters=0, unit="fit", bar_format=style
    ) as bar:
        token = _current.set((bar, bool(members)))
        try:
            yield
        finally:
            _current.reset(token)


def stage(name: str, share: float = 0.0) -> None:
    """One fit has come `share` of the way through the stage `name`."""
    if (current := _current.get()) and not current[1]:
        current[0].set_description_str(name, refresh=False)
        current[0].update(share - current[0].n)


def tick(finished: int = 0) -> None:
    """Redraw, and count finished data sets."""
    if current := _current.get():
        current[0].update(finished)
