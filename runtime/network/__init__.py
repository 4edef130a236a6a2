"""Addresses, TLS, and the frames that a client and a server exchange."""
