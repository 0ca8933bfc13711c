"""Decoding, checking, trimming, joining and encoding sound."""
