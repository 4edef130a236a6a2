"""Builds the C++ kernels and what they need. Used by setup.py and CI, and never installed."""
