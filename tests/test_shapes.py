"""The shapes in the annotations are true."""

from tests.support import output_of, start_python

FITS = "line-priors|line-mixture|line-odr$|curve-odr|batch-odr|bars_from_triplicates|one_mistyped_x"


def test_arrays_have_their_annotated_shapes():
    *broken, checked = output_of(start_python("-m", "tests.shape_worker", FITS)).splitlines()
    assert broken == ["jaxortho._inference.outcome.describe: position is (3,)"]  # the worker's own wrong call
    assert int(checked) > 400
