"""From what a user wrote to what a model reads: files, marks, sentences, numbers, splitting and pace."""
