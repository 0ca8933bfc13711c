"""Errors, options and limits that every other package shares."""
