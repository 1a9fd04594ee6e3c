"""poolserve's own API."""
