"""What a fitting rule is: it says what it needs, solves a problem and describes itself."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxortho._inference.outcome import Outcome
from jaxortho._inference.problem import Problem
from jaxortho._parameters.needs import Needs
from jaxortho._runtime.array_types import Indices, PerSet
from jaxortho._runtime.engine import Engine
from jaxortho._runtime.exceptions import require_choice


class Run(NamedTuple):
    """What a rule is told besides the problem."""

    engine: Engine
    seed: int
    batch_indices: PerSet  # each data set's place in its batch
    predictors: tuple[str, ...]  # their names

    @property
    def seeds(self) -> PerSet:
        """One for each data set, which does not depend on the others in its chunk."""
        first = np.random.SeedSequence(self.seed).generate_state(1)
        return first + self.batch_indices.astype(np.uint32) * np.uint32(0x85EBCA6B)

    def take(self, members: Indices) -> "Run":
        return self._replace(batch_indices=self.batch_indices[members])


class Rule:
    @property
    def needs(self) -> Needs:
        raise NotImplementedError

    def solve(self, problem: Problem, run: Run) -> Outcome:
        raise NotImplementedError

    def describe(self) -> str:
        """A sentence for the summary."""
        raise NotImplementedError

    def details(self) -> list[str]:
        """Further sentences, for `spec`."""
        return []

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def draw_shape(self) -> tuple[int, ...]:
        """(chains, draws), or nothing for a rule that gives one answer."""
        return ()

    @property
    def diagnostic_size(self) -> int:
        """How many numbers a batch keeps of each data set's diagnostics, where those are many."""
        return 0

    @property
    def trusts_bars(self) -> bool:
        """Whether its errors take the bars as right, however far the rows scatter."""
        return False

    def calibrates(self, by_default: bool) -> bool:
        """Whether calibration may change its numbers, if the model's own choice is `by_default`."""
        return False

    def members_at_a_time(self, costly: bool) -> int:
        """In a batch on a CPU, so that the cores stay evenly loaded. A user's function is `costly`."""
        return 2048


@dataclass(frozen=True, kw_only=True)
class CalibratedRule(Rule):
    calibrate: bool | str = "auto"

    def __post_init__(self) -> None:
        require_choice("calibrate", self.calibrate, ("auto", True, False))

    def calibrates(self, by_default: bool) -> bool:
        return by_default if self.calibrate == "auto" else bool(self.calibrate)
