"""Tell v0 from v1 by the flow-matching loss on a known clip, since their weights have the same names and shapes."""

import json
import logging
from contextlib import suppress
from dataclasses import replace

import torch

from f5serve import demo
from f5serve.audio.decode import decode
from f5serve.audio.reference import prepare_reference
from f5serve.checkpoint.digest import digest_of, file_digest
from f5serve.core.clip import Clip
from f5serve.core.errors import InputError
from f5serve.core.settings import Settings, cache_dir
from f5serve.core.writing import write_file
from f5serve.families.f5.checkpoint import Checkpoint, log_once, variant_question
from f5serve.families.f5.contents import holds_unett
from f5serve.families.f5.locate import is_stock_or_demo, locate_weights
from f5serve.families.f5.spec import ModelSpec
from f5serve.families.text_encoder.conditioning import TextEncoder, lay_out
from f5serve.nn.device import resolve_device, true_float32
from f5serve.nn.dit import DiT
from f5serve.nn.layout import Layout
from f5serve.nn.mel import log_mel
from f5serve.nn.weights import with_weights

CACHE_FOLDER = "variant-losses-v1"  # a change to the measure needs a new number
TIME = 0.1  # any later, and the text hardly counts; at 0, the loss is mostly a guess at the speaker
CLEAR_RATIO = 1.25  # of the loser's loss to the winner's
UPSAMPLING_RATIO = 1.08  # of the loss without text upsampling to the loss with it
TRAINED_LOSS = 4.0  # a model that answers zeros scores 7.4

Losses = dict[ModelSpec, float]


def settle_variant(settings: Settings) -> Settings:
    """`settings` with the measured variant, if they give none. One that they give is kept, with a warning if wrong."""
    if is_stock_or_demo(settings.model) and settings.variant is None:
        return settings
    file = locate_weights(settings)
    if is_stock_or_demo(settings.model) and file.declared and file.declared.variant == settings.variant:
        return settings
    is_given = bool(settings.variant or file.declared)
    checkpoint = Checkpoint(settings if is_given or holds_unett(file.weights) else replace(settings, variant="v1"))
    if checkpoint.spec.backbone != "DiT":  # upstream has only one variant of the UNetT
        return settings
    losses = _read_losses(checkpoint, settings)

    best = {
        variant: min((each for each in losses if each.variant == variant), key=losses.__getitem__)
        for variant in ("v0", "v1")
    }
    v0, v1 = losses[best["v0"]], losses[best["v1"]]
    winner, figures = clear_winner(v0, v1), f"loss on a known clip is {v0:.2f} as v0 and {v1:.2f} as v1"
    if winner is None:
        if is_given:
            return settings
        raise InputError(f"{variant_question(file.weights)}. Measuring did not settle it: its {figures}")

    if not is_given:
        log_once(
            logging.INFO,
            f"Measured {file.name} as {winner}: its {figures}. With no config, it runs without text upsampling",
        )
    elif winner != (given := checkpoint.spec.variant):
        source = "--variant" if settings.variant else file.declared_by
        log_once(
            logging.WARNING,
            f"{file.name} is loaded as {given}, as {source} says, but it measures as {winner}: its {figures}. "
            f"It will probably speak gibberish. Pass --variant {winner}",
        )
    if file.declared is None:
        _warn_of_upsampling(file.name, winner, best[winner], losses)
    return settings if is_given else replace(settings, variant=winner)


def clear_winner(v0: float, v1: float) -> str | None:
    """Of two losses. There is none if they are close, or if even the lower is not that of a trained model."""
    for variant, own, other in (("v0", v0, v1), ("v1", v1, v0)):
        if own <= TRAINED_LOSS and own * CLEAR_RATIO <= other:
            return variant
    return None


def _warn_of_upsampling(name: str, variant: str, best: ModelSpec, losses: Losses) -> None:
    plain = losses[replace(best, text_upsampling=False).as_variant(variant)]
    if plain >= UPSAMPLING_RATIO * losses[best]:
        log_once(
            logging.WARNING,
            f"{name} seems to be trained with text upsampling: its loss is {losses[best]:.2f} with it and {plain:.2f} "
            "without. It is loaded without, and will probably speak gibberish. Pass --config with the YAML that it "
            "was trained with, which has text_embedding_average_upsampling: true",
        )


def _read_losses(checkpoint: Checkpoint, settings: Settings) -> Losses:
    """The loss under the checkpoint's spec and under each of its rivals."""
    spec, file = checkpoint.spec, checkpoint.file
    tokens = checkpoint.vocabulary.encode(demo.clip()[1])  # a letter that the model lacks is a space
    # A config may rotate any number of heads, so its own spec stands for its variant.
    specs = [spec if variant == spec.variant else spec.as_variant(variant) for variant in ("v0", "v1")]
    if file.declared is None:
        specs += [replace(spec, text_upsampling=True).as_variant(variant) for variant in ("v0", "v1")]

    key = digest_of(file_digest(file.weights), settings.weights, [each.identity for each in specs], tokens)
    note = cache_dir() / CACHE_FOLDER / f"{key}.json"
    with suppress(OSError, ValueError, TypeError, KeyError):  # a damaged note is measured again
        return dict(zip(specs, map(float, json.loads(note.read_bytes())["losses"]), strict=True))
    losses = _measure(checkpoint, specs, tokens, resolve_device(settings))
    torch.cuda.empty_cache()
    with suppress(InputError):  # a read-only cache costs time and nothing else
        write_file(note, json.dumps({"losses": losses}))
    return dict(zip(specs, losses, strict=True))


def _measure(checkpoint: Checkpoint, specs: list[ModelSpec], tokens: list[int], device: torch.device) -> list[float]:
    """The mean squared error of the velocity over the bundled clip, whose first third is the prompt."""
    audio, transcript = demo.clip()
    speech, _ = prepare_reference(Clip(*decode(audio), transcript), checkpoint.spec.mel.sample_rate)
    mel = log_mel(torch.from_numpy(speech.samples), checkpoint.spec.mel)
    noise = torch.randn(mel.shape, generator=torch.Generator().manual_seed(0))
    frames, prompt = len(mel), len(mel) // 3
    x, target = noise.lerp(mel, TIME).to(device), (mel - noise).to(device)
    weights = {name: weight.to(device) for name, weight in checkpoint.network().weights.items()}
    text_weights = checkpoint.text_encoder_weights()

    def loss(spec: ModelSpec) -> float:
        encoder = with_weights(lambda: TextEncoder(spec.text), text_weights).to(device)
        condition = encoder(*(part.to(device) for part in lay_out(spec.text, mel[:prompt], tokens, frames)))[0]
        dit = with_weights(lambda: DiT(spec.dit), weights)
        velocity = dit.velocity(x, condition, torch.tensor([TIME]), Layout((frames,)))
        return (velocity - target)[prompt:].square().mean().item()

    with true_float32():
        return [loss(spec) for spec in specs]
