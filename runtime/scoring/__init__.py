"""Scores many rows against a server, where a fault costs only its own row."""
