"""From a model of any kind to a `Program` that was checked against that model."""
