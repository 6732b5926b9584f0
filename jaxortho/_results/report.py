"""A fit in words and as a table, for terminals and notebooks."""

import html
import textwrap
from collections import Counter
from itertools import groupby
from typing import Any

import numpy as np

from jaxortho._parameters.shapes import element_names, places
from jaxortho._parameters.stated import StatedPrior
from jaxortho._results.figures import Method
from jaxortho._results.tables import aligned, rounded
from jaxortho._thresholds import UNLIKE_SPREADS

_SCATTER = {
    "orthogonal": "Scatter is orthogonal to the surface",
    "vertical": "Scatter is vertical, in y alone",
    "errors": "There is no intrinsic scatter; the errors are known up to the factor sigma",
    None: "There is no intrinsic scatter",
}
_SCALE = {
    None: "the columns' own units",
    "standard": "units of each column's standard deviation",
    "robust": "units of each column's median absolute deviation",
    "range": "units of each column's range",
}
_CORRECTED = "The answer was moved to the root of equations that need neither a population nor even scatter"
_METHODS = {
    Method.SANDWICH: "The errors were widened where the rows move the answer more than the model expects.",
    Method.OWN_BARS: f"{_CORRECTED}, and its errors are theirs.",
    Method.SMOOTHED_BARS: f"{_CORRECTED}, with weights from smoothed error bars, and its errors are theirs.",
    Method.BIAS_INCLUDED: "Least squares may be biased here, so its errors were widened to reach past that bias.",
    Method.BY_GROUPS: "The errors were widened where whole groups move the answer more than the model expects.",
    Method.WITHIN_GROUPS: "The slopes were moved to those within groups, and have those errors.",
    Method.EARLIER: "An earlier release moved the answer to an estimate that needs no population.",
}
_INTERNAL = {
    "height": "height of the surface at the mean x, less the mean y",
    "tau_height": "spread of the groups' heights at the mean x",
    "corr_with_height": "partial correlations of their slopes and those heights",
    "offset": "distance from the data's mean",
}


def heading(fit: Any) -> str:
    names, p = fit.axis_labels, fit.layout.p
    x = ", ".join(names[:p]) if p <= 8 else f"{p} predictors"
    subject = f"{', '.join(names[p:])} on {x}" if fit.layout.q else x
    return f"{type(fit.model).__name__} fit of {subject} by {fit.rule.name}"


def calibration_in_words(fit: Any) -> list[str]:
    """What was done to the rule's answer, if anything."""
    done = fit.figures.calibrated
    if not done.method:
        return ["The numbers are the rule's own: nothing was done about this."] if done.findings and fit.ok else []

    def largest(sizes: Any, least: float, text: Any) -> str:
        order = [index for index in np.argsort(-sizes) if sizes[index] >= least]
        more = f" and {len(order) - 4} more" if len(order) > 4 else ""
        return ", ".join(f"{fit.labels[index]} {text(index)}" for index in sorted(order[:4])) + more

    moved = largest(abs(done.shift), 0.05, lambda index: f"by {done.shift[index]:+.1f}")
    widened = largest(abs(done.widening - 1), 0.005, lambda index: f"{done.widening[index]:.2f} times")
    if not (moved or widened) and done.method != Method.EARLIER:
        return ["The rows move the answer no more than the model expects, so it stands."]
    own = "least squares' own errors" if fit.rule.needs.distances else "the rule's own answer"
    return [
        _METHODS[done.method],
        *([f"Moved, in standard errors: {moved}."] if moved else []),
        *([f"Widened: {widened}."] if widened else []),
        f"calibrate=False gives {'the posterior itself' if fit.rule.draw_shape else own}.",
    ]


def batch_calibration(fits: Any) -> list[str]:
    done, lines = fits.figures.calibrated, []
    if (changed := (done.method != "") & fits.ok).any():
        widening, shift = (abs(own[changed]).max(1) for own in (done.widening, done.shift))
        lines.append(
            f"Calibrated: a fit's most widened parameter is typically {np.median(widening):.2f} times as wide, "
            f"and {(shift > 0.05).sum():,} fits were moved."
        )
    common = Counter(sentence for own in done.findings[fits.ok] for sentence in own)
    return lines + [f"Found in {count:,}: {sentence}" for sentence, count in common.most_common(3)]


def assumptions(fit: Any) -> list[str]:
    """What the fit took for granted about the data."""
    fitted, model, names = fit.fitted, fit.model, fit.layout.names
    if not model.has_surface:
        return ["Rows are independent, each with the likelihood that was given."]
    likelihood, least_squares = fitted.likelihood, fit.rule.needs.distances
    known = [name for name, given in zip(names, fitted.errors.any((0, 1, 2))) if given]
    kind = "given" if fitted.measuring else "Gaussian and known"
    lines = [f"Errors are {kind} for {_some(known)}." if known else "No measurement errors were given."]
    lines += [*fitted.measuring, *_groups_in_words(fit)]
    lines += [f"The levels of {own.name} are contrasts against {own.levels[0]}." for own in fit.layout.categories]
    scatter = _SCATTER[likelihood.noise.scatter]
    if likelihood.noise.scatter == "errors" and fit.rule.trusts_bars:
        scatter = "There is no intrinsic scatter, and the errors are right as given; sigma only shows how well they fit"
    if likelihood.noise.scatter == "orthogonal":
        scatter += f", in {_SCALE.get(model.scale) or f'the units {list(model.scale)}'}"
    lines.append(scatter + ".")
    without_noise = ~fitted.errors.any((0, 1, 2)) & (
        (fitted.frame.metric == 0) | (likelihood.noise.scatter in ("errors", None))
    )
    if without_noise.any():
        lines.append(f"Taken as exact: {_some(np.array(names)[without_noise].tolist())}.")
    if likelihood.noisy and not least_squares:
        along_surface = likelihood.noise.scatter == "orthogonal" or not likelihood.q
        lines.append(f"True points {likelihood.population.in_words(along_surface)}.")
    lines += likelihood.noise.sentences()
    spread = fitted.frame.spread[fitted.frame.metric > 0]
    if (
        likelihood.noise.scatter == "orthogonal"
        and model.scale is None
        and spread.max() > UNLIKE_SPREADS * spread.min()
    ):
        lines.append(
            f"The columns' spreads differ {spread.max() / spread.min():,.0f}-fold, and orthogonal distance depends "
            'on units. Consider scale="standard", or give errors.'
        )
    return lines


def _groups_in_words(fit: Any) -> list[str]:
    if not (groups := fit.fitted.groups):
        return ["There is one surface, whose errors allow for the groups."] * (fit.model.vary == ())
    varying, count = groups.varying, f"{len(groups.keys):,} groups"
    where, names = places(fit.catalogue.shapes), []
    for name, index in varying.of_surface:
        names.append(fit.labels[where["intercept" if varying.is_line and name == "height" else name].start + index])
    lines = [f"There is one surface, whose errors allow for the {count}."]
    if names:
        lines = [
            f"Each of {count} has its own {' and '.join(names)}, Gaussian about the common value with the spread tau."
        ]
    if len(names) > 2:
        lines.append(f"tau_corr is for {'; '.join(f'{a} with {b}' for i, b in enumerate(names) for a in names[:i])}.")
    return lines + ["Each group has its own mean of true x."] * (len(varying.effects) > len(names))


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 8 else f"{len(names)} columns"


def priors_in_words(fit: Any) -> list[tuple[str, str]]:
    """Pairs of a parameter and its prior. Long runs of default priors are shortened."""
    pairs = []
    for name, run in groupby(fit.fitted.priors, lambda stated: stated.name):
        own = [(_label(stated, fit.model.has_slopes), _distribution(stated)) for stated in run]
        if len({text for _, text in own}) == 1 and len(own) > 1:
            own = [(f"each of {name}", own[0][1])]
        pairs += (
            own
            if len(own) <= 6
            else [own[0], (f"the other {len(own) - 1} of {name}", "likewise, each to its own scale")]
        )
    return pairs


def _label(stated: StatedPrior, of_line: bool) -> str:
    if of_line and stated.name in _INTERNAL:
        return _INTERNAL[stated.name]
    if stated.prior is None:
        return "direction of the normal"
    return stated.name if stated.element is None else element_names(stated.name, stated.shape)[stated.element]


def _distribution(stated: StatedPrior) -> str:
    if stated.prior is None:
        return "uniform"
    low, high = stated.prior.support
    cut = np.any(stated.lower > np.asarray(low)) or np.any(stated.upper < np.asarray(high))
    return f"{stated.prior!r}{f' within [{stated.lower:g}, {stated.upper:g}]' if cut else ''}"


def _table(fit: Any) -> list[list[str]]:
    figures, places = fit.figures, {element: index for index, element in enumerate(fit.catalogue.estimated)}
    extra = {"rhat": ("R-hat", "{:.3f}"), "ess_bulk": ("ESS", "{:.0f}")} if "rhat" in fit.diagnostics else {}
    rows = [["", "estimate", "stderr", "2.5%", "97.5%", *(title for title, _ in extra.values())]]
    for index, (label, *numbers) in enumerate(
        zip(fit.labels, figures.estimate, figures.stderr, *fit.flat_interval(0.95))
    ):
        if index not in places:
            rows.append([label, f"{numbers[0]:.10g}", "fixed", "", "", *[""] * len(extra)])
            continue
        checks = [style.format(fit.diagnostics[name][places[index]]) for name, (_, style) in extra.items()]
        rows.append([label, *(rounded(number, numbers[1]) for number in numbers), *checks])
    return rows


def _notes(fit: Any) -> list[tuple[str, str]]:
    found, method = fit.diagnostics, fit.rule.describe()
    if "mswd" in found:
        method += f" Chi-square {found['chi2']:.5g} on {found['dof']:g} degrees of freedom:"
        method += f" MSWD {found['mswd']:.4g}, p = {found['p_value']:.3g}."
    if found.get("subsample_error"):
        rows = found["subsample_rows"]
        method += f" All rows count, through {f'a patched subsample of {rows:,}' if rows else 'a polynomial'}"
        method += f" whose log density is off by {found['subsample_error']:.1g}."
    elif found.get("reweighed"):
        method += " They were drawn from a rough copy of the density, and reweighed by the exact one."
    notes = [("Rule", method)]
    if findings := [sentence for sentence in fit.findings if sentence != fit.status]:
        notes.append(("Found", " ".join(findings)))
    if calibration := calibration_in_words(fit):
        notes.append(("Then", " ".join(calibration)))
    if fit.fitted:
        notes.insert(0, ("Assumed", " ".join(assumptions(fit))))
        if priors := priors_in_words(fit):
            notes.insert(1, ("Priors", "; ".join(f"{name} ~ {prior}" for name, prior in priors) + "."))
    return [*notes, ("Verdict", fit.status if fit.ok else f"NOT OK. {fit.status}")]


def _title(fit: Any) -> str:
    if not fit.fitted:
        return heading(fit)
    *limits, dropped = fit.fitted.tally
    kinds = [f"{count:,} {side} limit{'s' * (count > 1)}" for count, side in zip(limits, ("upper", "lower")) if count]
    title = f"{heading(fit)}, {fit.fitted.rows:,} rows" + f", with {' and '.join(kinds)}" * bool(kinds)
    return title + f"; {dropped:,} more dropped" * bool(dropped)


def as_text(fit: Any) -> str:
    indent = " " * 9
    notes = [
        textwrap.fill(text, 100, initial_indent=f"{title}:".ljust(9), subsequent_indent=indent, break_on_hyphens=False)
        for title, text in _notes(fit)
    ]
    return "\n".join([_title(fit), "", aligned(_table(fit)), "", *notes])


def escape(text: str) -> str:
    """Notebooks run MathJax over HTML. A dollar in an element of its own cannot open a formula."""
    return html.escape(text).replace("$", "<span>$</span>")


def as_html(fit: Any) -> str:
    head, *body = _table(fit)

    def row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    table = f"<thead>{row(head, 'th')}</thead><tbody>{''.join(row(cells, 'td') for cells in body)}</tbody>"
    notes = "".join(f"<p><strong>{title}:</strong> {escape(text)}</p>" for title, text in _notes(fit))
    title = f"<p><strong>{escape(_title(fit))}</strong></p>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{title}<table>{table}</table>{notes}</div>'
