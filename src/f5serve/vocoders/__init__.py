"""Vocoders, which turn a mel into samples."""
