"""Sums, changes of layout, and products."""
