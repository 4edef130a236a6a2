"""The party that has the input."""
