"""One module per framework: its operators' parameters and rules."""
