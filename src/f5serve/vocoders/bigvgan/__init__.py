"""The BigVGAN vocoder: transposed convolutions, and residual blocks whose Snakes run at twice the rate."""

from f5serve.vocoders.bigvgan.spec import MEL, BigVGANSpec
from f5serve.vocoders.bigvgan.vocoder import BigVGAN

__all__ = ["MEL", "BigVGAN", "BigVGANSpec"]
