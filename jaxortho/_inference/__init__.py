"""The tools that rules share: optimisers, whitening, stand-ins for many rows, and diagnostics."""
