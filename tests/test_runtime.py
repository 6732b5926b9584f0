"""How the library behaves in a process: state, compilation, progress and other back ends."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import jaxortho as jo
from jaxortho._model.quadrature import Quadrature
from jaxortho._runtime import engine as _engine
from jaxortho._runtime import progress as _progress
from tests.support import compilations, failed_fit, output_of, simulate, start_python

X, Y = jo.standard_example()


def test_import_starts_nothing():
    script = "import jaxortho, jax, sys; jax.config.update('jax_num_cpu_devices', 3)\n"
    script += "print(jax.device_count(), *sys.modules)"
    count, *modules = output_of(start_python("-c", script)).split()
    assert count == "3" and not {"blackjax", "matplotlib", "pandas"} & set(modules)


def test_arrays_and_settings_are_left_alone():
    x, y, settings = X.copy(), Y.copy(), dict(jax.config.values)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        fit = jo.fit(x, y)
    assert (x == X).all() and (y == Y).all() and dict(jax.config.values) == settings
    assert type(fit.draws["beta"]) is np.ndarray and fit.draws["beta"].dtype == np.float64
    assert np.shares_memory(fit.data.parts[0], x)


def test_another_size_compiles_nothing():
    jo.fit(X, Y), jo.fit(**simulate("uneven", 30))
    with compilations() as seen:
        jo.fit(*jo.standard_example(123_456)), jo.fit(**simulate("uneven", 27))
    assert not seen
    with compilations() as seen:
        jax.jit(lambda x: x + 1)(1)
    assert seen


def test_the_pipeline_lowers_for_cuda(monkeypatch):
    compiled, lowered = _engine.compiled, {}

    def lowering(kernel, static, devices, vectorise, shared):
        def run(*arguments):
            vectorised = compiled(kernel, static, devices, True, shared)
            lowered[kernel.__name__] = jax.export.export(vectorised, platforms=["cuda"])(*arguments).platforms
            return compiled(kernel, static, devices, vectorise, shared)(*arguments)

        return run

    monkeypatch.setattr(_engine, "compiled", lowering)
    jo.fit_many(*jo.standard_example(200, sets=8))
    assert len(lowered) >= 3 and set(lowered.values()) == {("cuda",)} and "_advance" in lowered


def test_progress_shows_only_when_watched_and_slow(capsys, monkeypatch):
    jo.fit(X, Y)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    jo.fit(X, Y)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(_progress, "DELAY_SECONDS", 0.0)
    jo.fit(X, Y)
    assert "%|" in capsys.readouterr().err


def test_ctrl_c_stops_a_long_fit():
    script = (
        "import jaxortho as jo; from jaxortho._rules import nuts_chains; from tests.support import simulate\n"
        "nuts_chains.stage = lambda *_: print(flush=True)\n"
        "jo.fit(**simulate('uneven', 30_000), rule=jo.NUTS(draws=10**6, exact=True))"
    )
    process = start_python("-c", script)
    try:
        process.stdout.readline()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
    finally:
        process.kill()


def funnel(x, y, b):
    return -0.5 * (b[0] / 3) ** 2 - 0.5 * b[1] ** 2 * jax.numpy.exp(-2 * b[0]) - b[0]


@pytest.mark.parametrize(("rule", "effort"), [(jo.NUTS(), {"attempts": 3}), (jo.Laplace(), {"by_nuts": True})])
def test_a_posterior_too_hard_is_not_ok(rule, effort):
    model = jo.Custom(funnel, [0.1, 0.1], priors={"beta": jo.Flat()})
    fit = failed_fit("give it a prior", [0.0, 1.0], model=model, rule=rule, counts=1)
    assert {name: fit.diagnostics[name] for name in effort} == effort


def test_a_forked_worker_is_told_to_spawn():
    script = (
        "import multiprocessing, jaxortho as jo\n"
        "def slope(seed): return jo.fit(*jo.standard_example(50, seed), rule=jo.OLS()).estimate['beta']\n"
        "slope(0)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    try: pool.apply_async(slope, [1]).get(30)\n"
        "    except jo.DataError as error: print(error)"
    )
    assert "spawn" in output_of(start_python("-c", script))


def test_a_curves_log_density_under_strict_promotion():
    density = jo.log_density(**simulate("curve", 30))
    expected = density.fn(density.start, density.data)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        value, slope = jax.jit(jax.value_and_grad(density.fn))(density.start, density.data)
    assert float(value) == pytest.approx(float(expected), rel=1e-4) and abs(slope).max() < 0.05


def test_log_density_refuses_an_integral_that_failed(monkeypatch):
    monkeypatch.setattr("jaxortho._planning.quadrature_plan.QUADRATURE_TOLERANCE", -1.0)
    monkeypatch.setattr("jaxortho._planning.quadrature_plan.ladder", lambda *_: [(Quadrature(1, 5), Quadrature(0, 96))])
    with pytest.raises(jo.DataError, match="integral over true x"):
        jo.log_density(**simulate("curve", 30))


def test_demo():
    lines = output_of(start_python("-m", "jaxortho")).splitlines()
    assert [line.split("  ")[0] for line in lines[-5:]] == ["truth", "default", "plain model", "ODR", "least squares"]


def test_gpu_benchmark_runs_small(monkeypatch, capsys):
    from benchmarks import gpu

    monkeypatch.setattr("sys.argv", ["gpu", "--small"])
    gpu.main()
    assert "Scaled, we are" in capsys.readouterr().out


def test_fits_in_threads_leave_blas_as_it_was():
    before, data = threadpool_info(), simulate("uneven", 1000)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda seed: jo.fit(**data, seed=seed).diagnostics["subsample_error"], range(12)))
    assert [own for own in threadpool_info() if own in before] == before
