"""Clients of a Triton deployment, and the protocol that they share with its models."""
