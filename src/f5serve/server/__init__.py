"""Import paths that model repositories of format 1 may hold. Their code is in `f5serve.backend`."""
