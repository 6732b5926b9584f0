import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxortho as jo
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
