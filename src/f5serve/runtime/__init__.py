"""From a voice and text to speech, in this process."""
