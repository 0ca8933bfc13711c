"""The ConvNeXt text encoder of F5-TTS, which GLM-TTS runs on speech tokens."""
