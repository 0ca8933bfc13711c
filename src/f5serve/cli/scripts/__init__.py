"""The commands behind scripts/, which keep the names and flags of upstream's runtime."""
