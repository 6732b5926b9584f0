"""The package's shape, as docs/architecture.md gives it."""

import ast
import re

from jaxortho._storage.names import MODELS, RULES
from tests.support import ROOT

PACKAGE, PAGE = ROOT / "jaxortho", (ROOT / "docs" / "architecture.md").read_text()
LAYERS = re.findall(r"^\| \d+ \| `(\w+)", PAGE, re.MULTILINE)
MODULES = {path.relative_to(PACKAGE): ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py")}


def imported_layers(tree):
    names = [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    return {name.split(".")[1] for name in names if name.startswith("jaxortho.")}


def layer_of(path):
    return path.parts[0].removesuffix(".py")


def test_each_layer_imports_only_from_those_above_it():
    for path, tree in MODULES.items():
        if not layer_of(path).startswith("__"):
            assert imported_layers(tree) <= set(LAYERS[: LAYERS.index(layer_of(path)) + 1]), path
    assert len(list(PACKAGE.glob("*.py"))) <= 10


def test_a_model_sees_no_rule_and_a_rule_no_model():
    for path, tree in MODULES.items():
        assert layer_of(path) not in ("_planning", "_families", "_calibration") or "_rules" not in imported_layers(tree)
        if layer_of(path) in ("_rules", "_inference"):
            words = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
            assert not words & {"sigma", "beta", "intercept", "x_mean", "outlier_fraction"}, path


def test_nothing_tests_the_type_of_a_rule_or_a_model():
    for path, tree in MODULES.items():
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        tested = [ast.unparse(call.args[1]) for call in calls if ast.unparse(call.func) == "isinstance"]
        assert not set(re.findall(r"\w+", " ".join(tested))) & {*MODELS, *RULES}, path


def test_the_page_names_files_that_exist():
    named = re.findall(r"`([\w/]+\.py)`", PAGE)
    assert (
        len(named) > 20 and [name for name in named if not ((PACKAGE / name).exists() or (ROOT / name).exists())] == []
    )
