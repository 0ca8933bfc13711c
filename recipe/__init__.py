"""How the demo voice was made."""
