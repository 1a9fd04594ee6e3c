"""The ways in which a layer may have been computed: what a variant is, what it gives, and how that is laid out."""
