"""Choosing which columns a model keeps, and fitting its heads on them."""
