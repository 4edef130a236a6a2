"""The files of a compiled model, and the upgrades of their earlier versions."""
