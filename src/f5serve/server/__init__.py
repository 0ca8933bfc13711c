"""Import paths that model repositories hold, and that every release has. Their code is in `f5serve.backend`."""
