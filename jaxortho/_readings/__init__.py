"""What a reading says of its true value: asymmetric bars, logarithms, limits and bars that were estimated."""
