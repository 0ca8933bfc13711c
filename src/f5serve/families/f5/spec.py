"""The sizes and switches that tell one model from another."""

from dataclasses import dataclass, replace

from f5serve.families.text_encoder.spec import TextSpec
from f5serve.nn.dit import DiTSpec
from f5serve.nn.mel import MelSpec, SlaneyMelSpec
from f5serve.nn.unett import UNetTSpec
from f5serve.vocoders import bigvgan
from f5serve.vocoders.vocos import MEL

# Stored chunks are found by a digest of this text, so it must never change. A later field is written after it, and
# only where it differs from its default.
_FORMAT_1 = (
    "ModelSpec(dim={dim}, depth={depth}, heads={heads}, head_dim={head_dim}, ff_dim={ff_dim}, text_dim={text_dim}, "
    "text_layers={text_layers}, vocab_size={vocab_size}, rotated_heads={rotated_heads}, text_masking={text_masking}, "
    "text_upsampling={text_upsampling}, qk_norm={qk_norm}, long_skip={long_skip}, tokenizer={tokenizer!r}, "
    "mel=MelSpec(sample_rate={mel.sample_rate}, channels={mel.channels}, n_fft={mel.n_fft}, "
    "win_length={mel.win_length}, hop_length={mel.hop_length}))"
)
_LATER = ("backbone", "skip")


class _Unquoted(str):
    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True)
class ModelSpec:
    """The defaults are F5TTS_v1_Base."""

    dim: int = 1024
    depth: int = 22
    heads: int = 16
    head_dim: int = 64
    ff_dim: int = 2048
    text_dim: int = 512
    text_layers: int = 4
    vocab_size: int = 2545  # the embedding has one more row, for the filler
    rotated_heads: int | None = None  # how many heads get the rotary embedding; None is all
    text_masking: bool = True
    text_upsampling: bool = False
    qk_norm: bool = False
    long_skip: bool = False
    tokenizer: str = "pinyin"  # one of core.settings.TOKENIZERS
    mel: MelSpec = MEL
    backbone: str = "DiT"  # or UNetT, which is E2-TTS's
    skip: str = "concat"  # how a UNetT's later blocks take in its earlier ones

    @property
    def network(self) -> DiTSpec | UNetTSpec:
        return self.dit if self.backbone == "DiT" else UNetTSpec(*self._sizes, self.qk_norm, self.skip)

    @property
    def dit(self) -> DiTSpec:
        return DiTSpec(*self._sizes, self.qk_norm, self.long_skip)

    @property
    def _sizes(self) -> tuple[int, int, int, int, int, int, int]:
        rotated = self.heads if self.rotated_heads is None else min(self.rotated_heads, self.heads)
        return self.mel.channels, self.dim, self.depth, self.heads, self.head_dim, self.ff_dim, rotated

    @property
    def text(self) -> TextSpec:
        sizes = self.mel.channels, self.dim, self.text_dim, self.text_layers, self.vocab_size
        return TextSpec(*sizes, self.text_masking, self.text_upsampling)

    @property
    def identity(self) -> str:
        """What stands for this spec in `digest_of`."""
        later = [f" fmax={self.mel.fmax}"] if isinstance(self.mel, SlaneyMelSpec) else []
        later += [f" {name}={value}" for name in _LATER if (value := getattr(self, name)) != getattr(ModelSpec, name)]
        return _Unquoted(_FORMAT_1.format_map(vars(self)) + "".join(later))

    @property
    def variant(self) -> str:
        return "v1" if self.rotated_heads is None else "v0"

    def as_variant(self, variant: str) -> "ModelSpec":
        """v0 and v1 have the same weights' names and shapes, and differ only in these two switches."""
        masking = variant != "v0" or self.text_upsampling  # upsampling is defined only over masked text
        return replace(self, rotated_heads=1 if variant == "v0" else None, text_masking=masking)


_SMALL = ModelSpec(dim=768, depth=18, heads=12, ff_dim=1536)
_E2 = ModelSpec(depth=24, ff_dim=4096, text_dim=MEL.channels, text_layers=0, backbone="UNetT").as_variant("v0")

STOCK_SPECS = {
    "F5TTS_v1_Base": ModelSpec(),
    "F5TTS_Base": ModelSpec().as_variant("v0"),
    "F5TTS_Base_bigvgan": ModelSpec(mel=bigvgan.MEL).as_variant("v0"),
    "F5TTS_v1_Small": replace(_SMALL, tokenizer="char"),
    "F5TTS_Small": _SMALL.as_variant("v0"),
    "E2TTS_Base": _E2,
    "E2TTS_Small": replace(_E2, dim=768, depth=20, heads=12, ff_dim=3072),
}
