"""What the model's three configs say, and what upstream's code fixes. The flow's sizes are read from its weights."""

from pathlib import Path

from f5serve.checkpoint.config import faults_in, number, read_json, require
from f5serve.checkpoint.hyperyaml import HyperYaml
from f5serve.core.errors import InputError
from f5serve.families.glm.speech_tokenizer import CHANNELS, CODES, POOLED, WhisperSpec
from f5serve.families.token_family import read_fixed_ratio
from f5serve.nn.decoder import DecoderSpec
from f5serve.nn.mel import SlaneyMelSpec
from f5serve.nn.sampling import Sampling

MEL = SlaneyMelSpec(24_000, 80, 1_920, 1_920, 480, 8_000)
TOKEN_RATE, FRAME_RATE = 25, 50
SPEAKER_DIM = 192
GUIDANCE = 0.7
SAMPLING = Sampling(25, 0.8, 10, 1, range(CODES, CODES + 1), bans=False)  # the head has the codes, then the stop
LLAMA = DecoderSpec(
    inputs=98_304,
    outputs=CODES + 1,
    first_output=61_498,
    dim=2_048,
    depth=28,
    heads=16,
    kv_heads=4,
    head_dim=128,
    ff_dim=6_144,
    qkv_bias=False,
    head_bias=False,
    rope_base=10_000.0,
    eps=1e-6,
)
# Upstream's own defaults for these are those of another model, so none may be left out.
FLOW_SWITCHES = {
    "spkr_emb_adaLN": True,
    "speech_token_cfg": False,
    "remove_spkr_concat_condition": True,
    "input_frame_rate": TOKEN_RATE,
    "mel_framerate": FRAME_RATE,
}


def read_flow_config(path: Path) -> float | None:
    """Check it, and give any fixed ratio of speech tokens to text tokens."""
    document = HyperYaml(path)
    with faults_in(path):
        require(dict.fromkeys(FLOW_SWITCHES, "missing") | (flow := document.section("flow")), FLOW_SWITCHES)
        require(flow, {"mel_dim": MEL.channels, "t_scheduler": "cosine", "use_wavlm_emb": False})
        return read_fixed_ratio(document)


def read_whisper_spec(path: Path) -> WhisperSpec:
    given, stock = read_json(path), WhisperSpec()
    with faults_in(path):
        depth = number(given, "quantize_position", stock.depth)
        require(given, {"model_type": "whisper", "activation_function": "gelu", "num_mel_bins": CHANNELS})
        require(given, {"pooling_type": "avg", "pooling_kernel_size": POOLED, "pooling_position": depth})
        require(given, {"quantize_vocab_size": CODES})
        dim, heads = number(given, "d_model", stock.dim), number(given, "encoder_attention_heads", stock.heads)
        if dim % heads:
            raise InputError(f"d_model is {dim}, which {heads} heads do not divide")
        is_causal = given.get("encoder_causal_attention") or given.get("quantize_causal_encoder")
        return WhisperSpec(
            dim,
            depth,
            heads,
            number(given, "encoder_ffn_dim", stock.ff_dim),
            causal_convolutions=bool(given.get("encoder_causal_convolution")),
            block=1 if is_causal else number(given, "quantize_causal_block_size", stock.block, least=0),
        )
