"""What runs inside Triton's Python backend, one process a model."""
