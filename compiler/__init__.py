"""From a graph to a plan: passes, calibration and lowering."""
