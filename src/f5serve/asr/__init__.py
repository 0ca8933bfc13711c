"""Speech to text with Whisper, for missing transcripts, for verifying a job and for word error rates."""

DEFAULT_WHISPER = "openai/whisper-small"
