"""Secret indices into secret arrays."""
