"""Resolves the operations of a table model: trees, missing values and categories."""
