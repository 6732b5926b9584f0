"""The model families, as users state them."""
