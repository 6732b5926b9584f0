"""Calibration: the stage after the rule, which holds the model against the rows and mends the answer.

    coordinates -> examine -> deciding rows and findings -> cures (the corrected equations) -> adjustment -> apply

`stage` joins these steps. docs/calibration.md explains them to users, and `_thresholds` has every number that they use.
"""
