"""Why an optimum cannot be trusted."""

import numpy as np

from jaxortho._inference.newton import Optimum
from jaxortho._model.posterior import Posterior
from jaxortho._runtime.arrays import scaled_eigh
from jaxortho._runtime.status import Code, Status
from jaxortho._thresholds import FLAT, FLAT_WITHOUT_SCATTER, SADDLE


def flag_failures(status: Status, posterior: Posterior, optimum: Optimum) -> None:
    """Say why an optimum cannot be trusted."""
    local = optimum.local
    status.flag(
        Code.NOT_FINITE,
        ~local.finite,
        "The model or its derivatives are not finite at the start. Try another start, or bounds that keep it valid.",
    )
    eigenvalues, axes = scaled_eigh(local.guide)
    flat = np.abs(eigenvalues) < (
        FLAT_WITHOUT_SCATTER if local.squares is None and posterior.likelihood.noise.scatter is None else FLAT
    )

    def unidentified(member: int) -> str:
        size = np.sqrt(np.abs(local.guide)[member].diagonal())
        involved = (np.abs(axes[member][:, flat[member]]) * np.where(size > 0, size, 1.0)[:, None] > 1e-3).any(1)
        shown = dict.fromkeys(posterior.parameter_map.labels[involved])
        return (
            f"Not identified: {', '.join(shown)}. Here the fit is the same for a range of values. "
            "Fix one of them, simplify the model, or try another start. If x lies far from 0, subtract its middle."
        )

    status.flag(Code.NOT_IDENTIFIED, flat.any(1), unidentified)
    status.flag(
        Code.NOT_CONVERGED,
        ~optimum.converged,
        "The search for the optimum did not converge. Try another start, or bounds.",
    )
    saddle = (eigenvalues[:, 0] < -SADDLE) & ~optimum.at_bound.any(1)
    status.flag(Code.NOT_CONVERGED, saddle, "The search ended on a saddle, not an optimum. Try another start.")
