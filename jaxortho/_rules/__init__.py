"""The fitting rules. Each says what it needs of a model, solves a problem and describes itself."""
