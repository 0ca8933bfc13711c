"""Small seeded language models, transformers' as their oracle, and harsh variants of them."""

from dataclasses import replace

import torch

from f5serve.nn.decoder import DecoderSpec, LanguageModel
from f5serve.nn.sampling import Sampling, TokenTask
from f5serve.runtime.generator import Generator

QWEN2 = DecoderSpec(
    inputs=200,
    outputs=120,
    first_output=80,
    dim=64,
    depth=2,
    heads=4,
    kv_heads=2,
    head_dim=16,
    ff_dim=128,
    qkv_bias=True,
    head_bias=False,
    rope_base=1e6,
    eps=1e-6,
)
LLAMA = replace(QWEN2, heads=8, head_dim=32, qkv_bias=False, head_bias=True, rope_base=1e4, eps=1e-5)
RULE = Sampling(top_k=25, top_p=0.8, window=10, repeats=1, stops=range(116, 120))


def seeded_model(spec=QWEN2, sampling=RULE):
    """Every part matters to its logits, which are about as sharp as a trained model's."""
    generator = torch.Generator().manual_seed(0)

    def normal(*shape, spread=1.0):
        return spread * torch.randn(*shape, generator=generator)

    width, kv_width = spec.heads * spec.head_dim, spec.kv_heads * spec.head_dim
    shapes = {
        "self_attn.q_proj": (width, spec.dim),
        "self_attn.k_proj": (kv_width, spec.dim),
        "self_attn.v_proj": (kv_width, spec.dim),
        "self_attn.o_proj": (spec.dim, width),
        "mlp.gate_proj": (spec.ff_dim, spec.dim),
        "mlp.up_proj": (spec.ff_dim, spec.dim),
        "mlp.down_proj": (spec.dim, spec.ff_dim),
    }
    weights = {
        "embed_tokens.weight": normal(spec.inputs, spec.dim, spread=0.02),
        "norm.weight": 1 + normal(spec.dim, spread=0.2),
        "lm_head.weight": normal(spec.outputs, spec.dim, spread=3 * spec.dim**-0.5),
    } | ({"lm_head.bias": normal(spec.outputs)} if spec.head_bias else {})
    for layer in range(spec.depth):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            weights[f"layers.{layer}.{norm}.weight"] = 1 + normal(spec.dim, spread=0.2)
        for name, (rows, columns) in shapes.items():
            weights[f"layers.{layer}.{name}.weight"] = normal(rows, columns, spread=columns**-0.5)
            if spec.qkv_bias and name[10:] in ("q_proj", "k_proj", "v_proj"):
                weights[f"layers.{layer}.{name}.bias"] = normal(rows, spread=0.3)
    return LanguageModel(spec, sampling, weights)


def edited(model, edit):
    """A copy, after `edit(weights, spec)`."""
    weights = {name: weight.clone() for name, weight in model.weights.items()}
    edit(weights, model.spec)
    return replace(model, weights=weights)


def transformers_logits(model, ids):
    """[positions, outputs] from Qwen2 if the model has its biases, and else from Llama, with no cache."""
    import transformers

    spec, weights = model.spec, dict(model.weights)
    name = "Qwen2" if spec.qkv_bias else "Llama"
    config = getattr(transformers, f"{name}Config")(
        vocab_size=spec.inputs,
        hidden_size=spec.dim,
        intermediate_size=spec.ff_dim,
        num_hidden_layers=spec.depth,
        num_attention_heads=spec.heads,
        num_key_value_heads=spec.kv_heads,
        head_dim=spec.head_dim,
        rms_norm_eps=spec.eps,
        rope_theta=spec.rope_base,
        attn_implementation="eager",
    )
    head = weights.pop("lm_head.weight"), weights.pop("lm_head.bias", None)
    oracle = getattr(transformers, f"{name}Model")(config).eval()
    oracle.load_state_dict(weights)
    with torch.inference_mode():
        return torch.nn.functional.linear(oracle(torch.tensor([ids]), use_cache=False).last_hidden_state[0], *head)


def seeded_task(prompt, most, seed=0, *, least=None, spec=QWEN2):
    """By default it cannot stop early."""
    ids = torch.randint(spec.inputs, (prompt,), generator=torch.Generator().manual_seed(seed))
    return TokenTask(tuple(ids.tolist()), most if least is None else least, most, seed)


def drain(generator):
    while generator.busy:
        generator.step()


def generate_alone(decoder, task):
    generator = Generator(decoder, lambda: None)
    future = generator.generate(task)
    drain(generator)
    return future.result(0)


def trained_model():
    """SmolLM2, a Llama with massive activations, sampled greedily. With it come transformers' and its tokenizer."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    oracle = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config = oracle.config
    spec = DecoderSpec(
        inputs=config.vocab_size,
        outputs=config.vocab_size,
        first_output=0,
        dim=config.hidden_size,
        depth=config.num_hidden_layers,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        head_dim=config.head_dim,
        ff_dim=config.intermediate_size,
        qkv_bias=False,
        head_bias=False,
        rope_base=config.rope_parameters["rope_theta"],
        eps=config.rms_norm_eps,
    )
    greedy = Sampling(1, 1.0, window=0, repeats=1, stops=range(config.eos_token_id, config.eos_token_id + 1))
    weights = {name.removeprefix("model."): weight for name, weight in oracle.state_dict().items()}
    return LanguageModel(spec, greedy, weights), oracle, AutoTokenizer.from_pretrained(name)


def massive_activations(weights, spec):
    """From the first layer on, a few channels of the residual reach thousands, and later norms make up for it."""
    weights["layers.0.mlp.up_proj.weight"][0] *= 100
    weights["layers.0.mlp.down_proj.weight"][:, 0] = 0
    weights["layers.0.mlp.down_proj.weight"][:2, 0] = 20
    for layer in range(1, spec.depth):
        weights[f"layers.{layer}.input_layernorm.weight"][:2] /= 8


def huge_key_biases(weights, spec):
    """As in Qwen2, they lie in the channels that turn the slowest."""
    for layer in range(spec.depth):
        weights[f"layers.{layer}.self_attn.k_proj.bias"].view(-1, spec.head_dim // 2)[:, -1] = 1_000


def hard_head(weights, spec):
    for part in "qk":
        for kind in ("weight", "bias"):
            weights[f"layers.0.self_attn.{part}_proj.{kind}"][: spec.head_dim] *= 200


def wide_values(weights, spec):
    """The same function, with values past the range of float16 though no weight is."""
    weights["layers.1.self_attn.v_proj.weight"][:4] *= 2**16
    weights["layers.1.self_attn.v_proj.bias"][:4] *= 2**16
    weights["layers.1.self_attn.o_proj.weight"].view(spec.dim, spec.kv_heads, -1, spec.head_dim)[:, 0, :, :4] /= 2**16
