"""F5-TTS and its fine-tunes."""
