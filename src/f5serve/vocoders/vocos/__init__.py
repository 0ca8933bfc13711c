"""The Vocos vocoder: ConvNeXt blocks that predict a spectrum, and its inverse STFT."""

from f5serve.vocoders.vocos.network import VocosNetwork
from f5serve.vocoders.vocos.spec import MEL, VocosSpec
from f5serve.vocoders.vocos.vocoder import Vocos

__all__ = ["MEL", "Vocos", "VocosNetwork", "VocosSpec"]
