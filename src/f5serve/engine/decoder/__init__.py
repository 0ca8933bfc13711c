"""The engines of the speech-token language model, and their parity check."""
