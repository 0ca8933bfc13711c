"""Ways to run a flow network behind one interface, and the check that they match the reference."""
