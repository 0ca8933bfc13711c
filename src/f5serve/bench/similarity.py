"""Speaker similarity: the cosine between a published model's embeddings of two clips."""

from collections.abc import Callable

import numpy as np

from f5serve.audio.decode import resample
from f5serve.core.errors import SetupError
from f5serve.core.extras import needs_extra

Embed = Callable[[np.ndarray, int], np.ndarray]  # from samples and their rate to a vector

RESEMBLYZER = "resemblyzer"
_MAX_SECONDS = 30  # attention's memory grows with the square of the length, and more adds nothing


def load_embedder(name: str, device: str) -> Embed:
    """`resemblyzer`, or the hub name or folder of any x-vector model that transformers loads, such as WavLM's."""
    return _resemblyzer(device) if name.lower() == RESEMBLYZER else _x_vector(name, device)


def cosine(first: np.ndarray, second: np.ndarray) -> float:
    """0 where a model finds no voice to embed."""
    norms = float(np.linalg.norm(first) * np.linalg.norm(second))
    return float(first @ second) / norms if norms > 0 else 0.0


def _x_vector(name: str, device: str) -> Embed:
    with needs_extra("bench", "Speaker similarity"):
        import torch
        import transformers

    try:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
        model, loading = transformers.AutoModelForAudioXVector.from_pretrained(name, output_loading_info=True)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise SetupError(f"The speaker model {name} could not be loaded: {reason}") from error
    if any(key.startswith("tdnn") for key in loading["missing_keys"]):  # transformers would fill them at random
        raise SetupError(f"{name} has no speaker head. Choose a model trained for speaker verification")
    model.to(device)

    def embed(samples: np.ndarray, rate: int) -> np.ndarray:
        samples = resample(samples[: _MAX_SECONDS * rate], rate, extractor.sampling_rate)
        samples = np.resize(samples, max(len(samples), extractor.sampling_rate))  # repeated to fill the convolutions
        inputs = extractor(samples, sampling_rate=extractor.sampling_rate, return_tensors="pt").to(device)
        with torch.inference_mode():
            return model(**inputs).embeddings[0].float().cpu().numpy()

    return embed


def _resemblyzer(device: str) -> Embed:
    try:
        from resemblyzer import VoiceEncoder, preprocess_wav
    except ModuleNotFoundError as error:
        raise SetupError(
            f"The speaker model {RESEMBLYZER} needs {error.name}. "
            "Run: pip install librosa webrtcvad-wheels && pip install --no-deps resemblyzer"
        ) from error
    encoder = VoiceEncoder(device, verbose=False)
    return lambda samples, rate: encoder.embed_utterance(preprocess_wav(samples, rate))
