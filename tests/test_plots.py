import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxortho as jo
from benchmarks import grouped
from tests.support import simulate

X, Y = jo.standard_example()
NAMES = ["<b>a</b>", "$b_1$", "5% c", "$y^{$"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("name", ["fit", "residuals", "pairs", "distances", "normality", "prior_predictive"])
def test_each_plot_renders_odd_names_as_typed(name):
    fit = jo.fit(NAMES[:3], NAMES[3], table=dict(zip(NAMES, [*X.T, Y])))
    drawn, picture = getattr(jo.plot, name)(fit), io.StringIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        np.ravel(drawn.ax)[0].figure.savefig(picture, format="svg")
    assert drawn.artists and ("$y^{$" in picture.getvalue() or name in ("distances", "normality"))


def test_fit_draws_rows_limits_and_the_line_on_the_given_axes():
    data, ax = simulate("with_limits", 30), plt.subplots()[1]
    fit = jo.fit(**data)
    drawn = jo.plot.fit(fit, ax=ax)
    assert drawn.ax is ax and len(drawn.artists["ellipses"].get_segments()) == 30
    assert_allclose(drawn.artists["upper limits"].get_offsets()[:, 0], data["x"][data["y_limit"] < 0])
    x, y = drawn.artists["line"].get_data()
    assert_allclose(y, fit.estimate["beta"] * x + fit.estimate["intercept"], atol=0.1)


def test_many_rows_become_a_density():
    assert jo.plot.fit(jo.fit(*jo.standard_example(20_000))).artists["points"].get_array().sum() == 20_000


def test_batch():
    fits = jo.fit_many(*jo.standard_example(200, sets=8), rule=jo.ODR())
    assert_allclose(jo.plot.batch(fits, parameter="beta[1]").artists["ok"].get_ydata(), fits.estimate["beta"][:, 1])


def test_bars_known_up_to_a_factor_are_drawn_at_their_fitted_size():
    rng = np.random.default_rng(0)
    x, y = rng.uniform(1, 5, 40) * (1 + 0.05 * rng.normal(size=(2, 40)))
    fit = jo.fit(x, y, x_err=lambda v: v, y_err=lambda v: v, rule=jo.ODR())
    widths = np.ptp(jo.plot.fit(fit, identity=True).artists["ellipses"].get_segments(), axis=1)[:, 0]
    assert_allclose(widths / 2, 0.05 * x, rtol=0.4)
    drawn = jo.plot.bland_altman(fit, relative=True).artists
    assert_allclose(drawn["mean"].get_ydata()[0], np.mean(200 * (y - x) / (x + y)))


def test_one_large_bar_makes_no_step_in_the_band():
    x = np.arange(8.0)
    fit = jo.fit(x, x + 0.1 * (-1) ** x, y_err=np.where(x == 4, 0.6, 0.1), rule=jo.ODR(stderr="absolute"))
    width = np.diff(jo.predict(fit, np.linspace(0, 7, 50), x_is="exact").interval(), axis=0)
    assert width.max() < 1.3 * width.min()


def test_groups_and_categories_get_a_line_each():
    data = grouped.in_groups(np.random.default_rng(0), [15] * 4).data
    names = np.array(["_a", "$b^{$", "c", "d"])[data["groups"]]
    by_group = jo.fit(**data | {"groups": names}, rule=jo.MLE())
    by_level = jo.fit(
        ["x", "kind"], "y", table=data | {"kind": names}, x_err={"x": "x_err"}, y_err="y_err", rule=jo.MLE()
    )
    for fit, label in ((by_group, "_a"), (by_level, "kind=_a")):
        drawn = jo.plot.fit(fit)
        drawn.ax.figure.savefig(io.BytesIO())
        assert len(drawn.artists["lines"]) == 4 and label in [text.get_text() for text in drawn.ax.get_legend().texts]
    x, y = jo.plot.fit(by_group).artists["lines"][2].get_data()
    assert_allclose(y, by_group.groups.estimate["intercept"][2] + by_group.estimate["beta"] * x, atol=0.03)
    assert jo.plot.residuals(by_group).artists["vertical"].get_offsets()[:, 1].std() < 0.7


def test_a_narrow_peak_is_drawn_to_its_top():
    x = np.r_[np.linspace(0, 100, 30), np.linspace(49.8, 50.4, 20)]
    peak = jo.Curve(lambda x, b: b[0] / (1 + ((x - b[1]) / b[2]) ** 2), [1, 50.1, 0.1])
    y = np.random.default_rng(0).normal(peak.function(x, peak.start), 0.02)
    drawn = jo.plot.fit(jo.fit(x, y, model=peak, rule=jo.OLS())).artists["line"].get_ydata()
    assert drawn.max() > 0.95 and abs(np.diff(drawn)).max() < 0.1


def test_limits_are_limits_in_the_residuals():
    data = simulate("with_limits", 30)
    assert len(jo.plot.residuals(jo.fit(**data)).artists["upper limits"].get_offsets()) == (data["y_limit"] < 0).sum()


def test_one_wild_member_does_not_set_the_axis():
    x, y = jo.standard_example(200, sets=8)
    y[3] *= 1e4
    drawn = jo.plot.batch(jo.fit_many(x, y, rule=jo.OLS()))
    assert drawn.ax.get_ylim()[1] < 10 and list(drawn.artists["above the scale"].get_xdata()) == [3]
