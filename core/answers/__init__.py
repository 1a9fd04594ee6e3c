"""The calls that need no tensor: their requests, validation, a plan in words, and the list of operators."""
