"""Compiles a model that takes the rows of a table."""
