"""Ways to run the DiT behind one interface, and the check that they match the reference."""
