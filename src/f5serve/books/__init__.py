"""Books as users bring them, in EPUB, Markdown or plain text: their words, chapters, title, author and cover."""
