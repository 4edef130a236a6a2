"""Comparisons, activations, powers, softmax and normalisation."""
