"""The HiFT vocoder: a pitch network, a harmonic source, and a decoder that ends in an inverse STFT."""

from f5serve.vocoders.hift.seeded import seeded_weights
from f5serve.vocoders.hift.source import source_noise
from f5serve.vocoders.hift.spec import HiFTSpec
from f5serve.vocoders.hift.vocoder import HiFT

__all__ = ["HiFT", "HiFTSpec", "seeded_weights", "source_noise"]
