"""The party that has the weights."""
