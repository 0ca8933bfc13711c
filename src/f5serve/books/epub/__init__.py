"""EPUB 2 and 3. Its files are read into memory, within limits. None is unpacked, and nothing else is opened."""
