from f5serve.backend.stream import StreamModel

__all__ = ["StreamModel"]
