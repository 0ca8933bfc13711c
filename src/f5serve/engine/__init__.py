"""Ways to run the DiT behind one seam, and the check that they match the reference."""
