"""Surfaces, noise and populations, and the integrals that join them into a posterior."""
