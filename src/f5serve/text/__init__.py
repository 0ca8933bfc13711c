"""From what a user wrote to what the model reads: files, marks, numbers, splitting, duration and tokens."""
