"""Decision trees, padded to public sizes."""
