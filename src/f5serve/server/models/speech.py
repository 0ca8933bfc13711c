from f5serve.backend.speech import SpeechModel

__all__ = ["SpeechModel"]
