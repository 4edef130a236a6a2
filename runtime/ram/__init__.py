"""Programs of boolean circuits and secret array accesses, secure against a peer that deviates.

docs/design/active.md describes them. No model runs on this code.
"""
