"""Rows of a table as the inputs of a plan, and its outputs as the model's own answers."""
