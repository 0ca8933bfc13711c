"""Find and read files of weights."""
