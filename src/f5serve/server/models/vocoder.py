from f5serve.backend.vocoder import VocoderModel

__all__ = ["VocoderModel"]
