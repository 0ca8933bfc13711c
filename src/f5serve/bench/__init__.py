"""Measure a deployment: speed under load, quality, and reports of both."""
