"""The sizes and switches that tell one model from another."""

from dataclasses import dataclass, replace

from f5serve.nn.mel import MelSpec

MEL = MelSpec()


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

    @property
    def attention_dim(self) -> int:
        return self.heads * self.head_dim

    @property
    def rotated(self) -> int:
        return self.heads if self.rotated_heads is None else min(self.rotated_heads, self.heads)

    @property
    def variant(self) -> str:
        return "v1" if self.rotated_heads is None else "v0"

    def as_variant(self, variant: str) -> "ModelSpec":
        """v0 and v1 have the same weights' names and shapes, and differ only in these two switches."""
        masking = variant != "v0" or self.text_upsampling  # upsampling is defined only over masked text
        return replace(self, rotated_heads=1 if variant == "v0" else None, text_masking=masking)


@dataclass(frozen=True)
class VocosSpec:
    """The defaults are charactr/vocos-mel-24khz."""

    dim: int = 512
    ff_dim: int = 1536
    depth: int = 8
    mel: MelSpec = MEL


_SMALL = ModelSpec(dim=768, depth=18, heads=12, ff_dim=1536)

STOCK_SPECS = {
    "F5TTS_v1_Base": ModelSpec(),
    "F5TTS_Base": ModelSpec().as_variant("v0"),
    "F5TTS_v1_Small": replace(_SMALL, tokenizer="char"),
    "F5TTS_Small": _SMALL.as_variant("v0"),
}
