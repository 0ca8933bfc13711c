"""Find, read and check a model's weights, configuration and vocabulary."""
