"""The regression stated in full, part by part, from the objects that were fitted.

Each line is written once, in LaTeX, and the plain text is derived from it.
"""

import re
from dataclasses import dataclass
from typing import Any

from jaxortho._model.population import POPULATION_NAMES
from jaxortho._results.fit import Fit
from jaxortho._results.report import assumptions, calibration_in_words, escape, priors_in_words
from jaxortho._results.tables import latex_text
from jaxortho._runtime.exceptions import require
from jaxortho._runtime.status import Code

_PLAIN = [
    (r"\\mathbb\{R\}", "R"),
    (r"\\(?:mathrm|text|operatorname\*?)\{([^{}]*)\}", r"\1"),
    (r"\\sqrt\{([^{}]*)\}", r"sqrt(\1)"),
    (r"\\(sum|prod)_\{([^{}]*)\}", r"\1 over \2 of"),
    (r"(argmin|argmax|min)_\{([^{}]*)\}", r"\1 over \2 of"),
    (r"\\int_\{([^{}]*)\}", r"integral over \1 of"),
    (r"\^\{(-?\w+)\}", r"^\1"),
    (r"\\to\b", "->"),
    (r"\\cdot", "."),
    (r"\\times", "x"),
    (r"\\mid", "|"),
    (r"\\sim", "~"),
    (r"\\propto", "is proportional to"),
    (r"\\ldots", "..."),
    (r"\\,| +", " "),
    (r"[\\$]", ""),
]


@dataclass(frozen=True)
class Statement:
    """A template in LaTeX. Each `@` takes the next of `words`, which stay text whatever they hold."""

    template: str
    words: tuple[str, ...] = ()

    def _filled(self, template: str, words: list[str]) -> str:
        return "".join(piece + word for piece, word in zip(template.split("@"), [*words, ""]))

    @property
    def text(self) -> str:
        template = self.template
        for pattern, replacement in _PLAIN:
            template = re.sub(pattern, replacement, template)
        return self._filled(template, list(self.words))

    @property
    def latex(self) -> str:
        return self._filled(self.template, list(map(latex_text, self.words)))


@dataclass(frozen=True)
class Spec:
    """`parts` maps each heading to its lines; `text` and `latex` give the whole."""

    parts: dict[str, list[Statement]]

    @property
    def text(self) -> str:
        return "\n\n".join("\n  ".join([title, *(line.text for line in lines)]) for title, lines in self.parts.items())

    @property
    def latex(self) -> str:
        """For a document with amsmath and amssymb."""
        return "\n\n".join(
            "\n".join(
                [
                    rf"\paragraph{{{title}}}",
                    r"\begin{itemize}",
                    *(rf"\item{{}} {line.latex}" for line in lines),
                    r"\end{itemize}",
                ]
            )
            for title, lines in self.parts.items()
        )

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return f'<pre class="tex2jax_ignore mathjax_ignore">{escape(self.text)}</pre>'


def spec(fit: Fit) -> Spec:
    """State the model family, the assumptions, the training set, the priors and the rule, each apart."""
    require(isinstance(fit, Fit), "spec takes one Fit. For a member of a batch, pass fits[i].")
    require(fit.fitted, f"This member has only its summary, without its rows. Its status: {fit.status}")
    priors = [Statement(r"@ $\sim$ @", pair) for pair in priors_in_words(fit)]
    return Spec(
        {
            "Model family": _family(fit),
            "Assumptions about the data": [Statement("@", (sentence,)) for sentence in assumptions(fit)],
            "Training set": _training_set(fit),
            "Priors": priors or [Statement("None.")],
            "Fitting rule": _rule(fit),
        }
    )


def _real(*shape: int) -> str:
    size = r" \times ".join(map(str, shape))
    return r"\mathbb{R}" if shape in ((), (1,)) else rf"\mathbb{{R}}^{{{size}}}"


def _family(fit: Any) -> list[Statement]:
    likelihood, model, names, p, q = fit.fitted.likelihood, fit.model, fit.axis_labels, fit.layout.p, fit.layout.q
    x, y, point = _real(p), _real(q), _real(p + q)
    lines = [Statement(f"$x : {x}$ holds @.", (", ".join(names[:p]),))]
    lines += [Statement(f"$y : {y}$ holds @.", (", ".join(names[p:]),))] if q else []
    held = [label for index, label in enumerate(fit.labels) if index not in fit.catalogue.estimated]
    shapes = [item for item in fit.fitted.shapes if item[0] not in likelihood.hidden or item[0] in POPULATION_NAMES]
    shapes = [item for item in shapes if not (item[0] == "sigma" and fit.rule.needs.distances)]
    lines += [Statement(rf"$\text{{@}} : {_real(*shape)}$", (name,)) for name, shape in shapes]
    lines.append(Statement(r"$\theta$ is the tuple of these parameters. Each value of it gives one model."))
    lines += [
        Statement("Held fixed: @ = @.", (label, f"{fit.figures.estimate[fit.labels.index(label)]:g}")) for label in held
    ]
    lines += [
        Statement("Bounds on @: @.", (name, str(pair))) for name, pair in (getattr(model, "bounds", None) or {}).items()
    ]
    given = (likelihood.user_function.label,) if likelihood.user_function else ()
    if not model.has_surface:
        row = rf"{x} \times {y}" if q else x
        which = f"the exponential of the function {given[0]}" if given else type(likelihood).__name__
        return [*lines, Statement(rf"$L : {row} \to \mathbb{{R}}$ is a row's likelihood: @.", (which,))]
    if not q:
        lines.append(
            Statement(
                rf"$g : {x} \to \mathbb{{R}}$ is the function @ at $\theta$. The surface is where $g(x) = 0$.", given
            )
        )
    elif model.has_slopes:
        formula = r"$m(x) = \text{beta} \cdot x + \text{intercept}$"
        lines.append(Statement(rf"$m : {x} \to {y}$ gives the best guess for $y$ at a true $x$: {formula}."))
    else:
        lines.append(
            Statement(
                rf"$m : {x} \to {y}$ gives the best guess for $y$ at a true $x$: the function @ at $\theta$.", given
            )
        )
    row, matrix = "(x, y)" if q else "x", _real(p + q, p + q)
    errors = rf"$C : {matrix}$ is a row's error covariance"
    metric = rf"$D : {matrix}$ is diagonal, with the squared units of the scatter's columns and 0 for the others."
    if fit.rule.needs.distances:
        weight = "C" if likelihood.noise.scatter in ("errors", None) else "D"
        lines.append(Statement(f"{errors}." if weight == "C" else metric))
        distance = rf"$d^2(z) = \min_{{s \text{{ on the surface}}}} (z - s)' {weight}^{{-1}} (z - s)$"
        return [
            *lines,
            Statement(
                rf"$d^2 : {point} \to \mathbb{{R}}$ is the squared distance of $z = {row}$: {distance}."
                " Exact columns do not move."
            ),
        ]
    noise = {"errors": r"\text{sigma}^2 C", None: "C"}.get(likelihood.noise.scatter, r"C + \text{sigma}^2 D")
    lines += [
        Statement(f"{errors}, 0 where none is given."),
        Statement(metric),
        Statement(rf"$T : {matrix}$ is ${noise}$."),
    ]
    gaussian = rf"$N(T) : {point} \to \mathbb{{R}}$ is the density of a Gaussian with mean 0 and covariance $T$."
    lines.append(Statement(gaussian))
    kernel = "N(T)(z - s)"
    if likelihood.noise.has_outliers:
        lines.append(
            Statement(
                r"$w : \mathbb{R}$ is @, and $W$ is $T$ plus $D$ times the square of @.",
                ("outlier_fraction", "outlier_sigma"),
            )
        )
        kernel = "((1 - w) N(T)(z - s) + w N(W)(z - s))"
    elif likelihood.noise.component_count > 1:
        lines.append(Statement("Here $N(T)$ stands for a mixture of such Gaussians, as the assumptions say."))
    if not likelihood.noisy:
        lines.append(
            Statement(rf"$M : {x} \to ({y} \to \mathbb{{R}})$ gives the distribution of a measured $y$ at $x$.")
        )
        kernel = kernel.replace("z - s", "y - m(x)")
        return [
            *lines,
            Statement(rf"$L : {point} \to \mathbb{{R}}$ is a row's likelihood: $M(x)(y) = {kernel}$, over $y$ alone."),
        ]
    lines.append(Statement(rf"$P : {point} \to \mathbb{{R}}$ is the density of true points on the surface."))
    formula = rf"$L(z) = \int_{{s \text{{ on the surface}}}} P(s) {kernel}$"
    lines.append(Statement(rf"$L : {point} \to \mathbb{{R}}$ is the likelihood of a row $z = {row}$: {formula}."))
    if q:
        lines.append(
            Statement(
                rf"$M : {x} \to ({y} \to \mathbb{{R}})$ gives the distribution of $y$ at a measured $x$:"
                r" $M(x)(y) \propto L(x, y)$."
            )
        )
    return lines


def _training_set(fit: Any) -> list[Statement]:
    fitted, point = fit.fitted, _real(len(fit.layout.names))
    lines = [
        Statement(
            rf"$B$ is a bag of rows $z : {point}$: their order means nothing, and a row may occur several times."
        ),
        Statement(r"$c : B \to \mathbb{R}$ is each row's count."),
        Statement(
            r"It lists $n =$ @ rows, $z_1, \ldots, z_n$, whose counts add up to @.",
            (f"{fitted.rows:,}", f"{fitted.total:,.10g}"),
        ),
    ]
    if fitted.limits:
        lines.append(
            Statement("Some rows give only a limit on $y$. For those, $L$ is integrated over $y$ beyond the limit.")
        )
    return lines + _measuring(fit)


def _measuring(fit: Any) -> list[Statement]:
    """How the formulas for plain rows change."""
    readings, lines = fit.fitted.likelihood.readings, []
    if readings.pieces:
        lines.append(
            "In a column with asymmetric bars, logarithms or limits, the reading's own likelihood of its true "
            "value takes the place of its Gaussian error."
        )
    if readings.estimated:
        lines.append(r"$C$ holds the fitted bars, and $L$ is multiplied by the chi-square likelihood of the row's own.")
    if readings.shared:
        lines.append(
            r"Each $z$ is taken without its shared errors $u$, and the criterion gains the term "
            r"or factor of a standard normal $u$."
        )
    if readings.cuts:
        lines.append(
            r"$L$ is divided by the probability that a row from the whole population, with these bars, is kept."
        )
    if readings.grouped:
        lines.append(
            r"Each group has its own $\theta$, about the common one. The product of its rows' $L$ is integrated over "
            r"that, and groups take the place of rows in the criterion."
        )
    if readings.linked:
        lines.append(
            r"The rows are not independent. So $z$ stands for all of them at once, and $C$ for their whole covariance."
        )
    return [Statement(line) for line in lines]


def _rule(fit: Any) -> list[Statement]:
    rule, likelihood = fit.rule, r"\prod_{z \in B} L(z)^{c(z)}"
    if rule.needs.distances:
        criterion = r"The estimate is $\operatorname*{argmin}_{\theta} \sum_{i = 1, \ldots, n} c(z_i) \, d^2(z_i)$."
    elif not rule.draw_shape:
        prior = r"\mathrm{prior}(\theta) " * rule.needs.priors
        criterion = rf"The estimate is $\operatorname*{{argmax}}_{{\theta}} {prior}{likelihood}$."
    else:
        criterion = rf"$\mathrm{{posterior}}(\theta) \propto \mathrm{{prior}}(\theta) {likelihood}$."
    lines = [Statement(criterion), *(Statement("@", (sentence,)) for sentence in (rule.describe(), *rule.details()))]
    if fit.fitted.likelihood.population.integrated:
        verb = "maximised" if not rule.needs.priors else "integrated"
        lines.append(Statement(f"The mean and covariance of $P$ are {verb} out in closed form."))
    mixture = fit.fitted.likelihood.population.components > 1
    if mixture and rule.needs.unbounded and not rule.needs.every_parameter:
        lines.append(Statement("The mixture's parameters follow their best values given the others, to first order."))
    elif fit.fitted.unsampled is not None:
        lines.append(Statement("The mean and covariance of $P$ are integrated out, to first order."))
    lines += [Statement("Found in the rows: @", (sentence,)) for sentence in fit.findings]
    if calibration := calibration_in_words(fit):
        lines.append(
            Statement(
                "Calibration follows the rule. @" if fit.figures.calibrated.method else "@", (" ".join(calibration),)
            )
        )
    if fit.figures.status.code == Code.NOT_IDENTIFIED:
        lines.append(Statement("The optimum is not unique. @", (fit.status,)))
    return lines
