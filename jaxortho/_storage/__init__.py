"""Fits on disk, in a format that names nothing private."""
