"""Says whether another implementation's output is a layer's, and if not, which convention it follows."""
