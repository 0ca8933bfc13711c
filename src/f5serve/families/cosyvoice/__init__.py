"""CosyVoice 3 and its fine-tunes."""
