"""Each data set's verdict: a code for programs, and a message for people. Failure is data, so a batch goes on."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from jaxortho._runtime.array_types import Numbers, PerSet


class Code(IntEnum):
    """Saved files hold these numbers."""

    OK = 0
    BAD_DATA = 1
    NOT_IDENTIFIED = 2
    NOT_FINITE = 3
    NOT_CONVERGED = 4
    POOR_DRAWS = 5
    INEXACT = 6  # an integral or a stand-in failed its check
    GRID_MISSED = 7
    BARS_REJECTED = 8
    DECIDED_BY_FEW_ROWS = 9
    BIASED = 10
    INTERRUPTED = 11
    ON_ANOTHER_HOST = 12
    UNKNOWN = 13  # from a file that holds only the message


class Status(NamedTuple):
    """Arrays over data sets. A message is empty while all is well."""

    code: Numbers
    message: PerSet

    @staticmethod
    def all_ok(members: int) -> "Status":
        return Status(np.zeros(members, int), np.full(members, "", object))

    @property
    def ok(self) -> Numbers:
        return self.code == 0

    def copy(self) -> "Status":
        return Status(self.code.copy(), self.message.copy())

    def set(self, members: Any, code: Any, message: Any) -> None:
        self.code[members], self.message[members] = code, message

    def flag(self, code: Code, where: Any, message: str | Callable[[int], str]) -> None:
        """For the data sets in the mask `where`, unless an earlier cause is known. `message` may depend on which."""
        for member in np.flatnonzero(where & self.ok).tolist():
            self.set(member, code, message(member) if callable(message) else message)

    def adopt(self, other: "Status", where: Any = True) -> None:
        """As `flag`, with the verdicts of `other`."""
        members = np.flatnonzero(where & self.ok & ~other.ok)
        self.set(members, other.code[members], other.message[members])
