"""A fit, and all that is computed from it: predictions, checks and reports."""
