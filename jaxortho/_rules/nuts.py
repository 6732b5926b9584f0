"""The default rule. Its chains are in `nuts_chains`."""

from dataclasses import dataclass
from functools import partial

from jaxortho._inference.newton import Optimum
from jaxortho._inference.problem import Problem
from jaxortho._inference.stand_ins import likely_target
from jaxortho._inference.target import Draws, Target
from jaxortho._model.posterior import Posterior
from jaxortho._rules.rule import Run
from jaxortho._rules.sampler import Sampler
from jaxortho._runtime.engine import Engine, is_new
from jaxortho._runtime.exceptions import require_choice, require_count


@dataclass(frozen=True)
class NUTS(Sampler):
    """Bayes' rule, sampled by the No-U-Turn sampler from the mode.

    Args:
        chains: how many chains.
        draws: kept draws in each chain.
        chain_method: `"vectorised"` (one vmap), `"parallel"` (a thread for each chain), or `"auto"`,
            which is vectorised on an accelerator and parallel on a CPU.
        exact: sample the density of all rows, however many, and not a checked stand-in for it.
        calibrate: widen and move the answer where the rows stray from the model. `"auto"` does so wherever the
            model's population is `"auto"` too. `False` gives the posterior of `log_density`, untouched.
    """

    chains: int = 4
    draws: int = 1000
    chain_method: str = "auto"
    exact: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("chains", self.chains)
        require_count("draws", self.draws, 20)
        require_choice("chain_method", self.chain_method, ("auto", "vectorised", "vectorized", "parallel"))
        require_choice("exact", self.exact, (False, True))

    @property
    def draw_shape(self) -> tuple[int, ...]:
        return self.chains, self.draws

    @property
    def passes(self) -> int:
        return 0 if self.exact else 8 * self.chains * self.draws

    def describe(self) -> str:
        return f"Bayes' rule, sampled by NUTS: {self.chains} chains of {self.draws:,} draws."

    def members_at_a_time(self, costly: bool) -> int:
        return 8 if costly else 64

    def mode(self, problem: Problem, engine: Engine) -> Optimum:
        """In a first fit most of the time is compilation, and another core does the chains' meanwhile."""
        find = partial(super().mode, problem, engine)
        few = (problem.row_count <= problem.sample.size).all() and not (engine.batch or problem.source.streamed)
        if not (few and is_new((problem.posterior, problem.sample.size, self))):
            return find()
        from jaxortho._rules.nuts_chains import rehearse

        def prepare() -> None:
            rehearse(self, engine, problem.posterior, likely_target(problem, self.effort(problem)))

        return list(engine.each(lambda task: task(), [prepare, find]))[1]

    def draw(self, posterior: Posterior, target: Target, run: Run) -> Draws:
        # Importing BlackJAX starts JAX's backend, so it waits until it is needed.
        from jaxortho._rules.nuts_chains import run_chains

        return run_chains(self, run.engine, posterior, target, run.seeds)
