"""Rows of the server's tables, at secret ids or at hashed keys."""
