"""Write a model repository, and run Triton and the gateway on it."""
