"""What a rule asks of a model. It is all that a model, or its planner, knows of the rule."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Needs:
    """With no flag set: a likelihood, over a position that keeps within a box."""

    name: str = ""  # the rule's, for messages
    priors: bool = False
    distances: bool = False  # from the surface, in place of a likelihood
    exact_x: bool = False  # those distances are vertical
    unbounded: bool = False  # bounds become transforms, whose Jacobian is part of the density
    own_values: bool = False  # the position holds the parameters' own values, with no transform or scale
    every_parameter: bool = False  # none may merely follow the others
    exact_density: bool = False  # nor is the population integrated out approximately, however wide


FOR_LEAST_SQUARES, FOR_A_MODE = Needs(distances=True), Needs(priors=True)
