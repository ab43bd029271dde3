"""One module per pipeline: its parameters and a short composition of operations."""
