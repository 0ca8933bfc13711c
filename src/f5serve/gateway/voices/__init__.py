"""Stored voices: how they are checked, kept and found."""
