"""Long text to chunks, and chunks to one stream of audio."""
