"""Speech to text with Whisper, for missing transcripts and for word error rates."""
