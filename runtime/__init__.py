"""Runs compiled models: programs, bundles, the client and the server."""
