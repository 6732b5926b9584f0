"""Priors, bounds and fixed values, and the map from a position to named parameters."""
