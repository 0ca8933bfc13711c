"""Write synthetic utterances until stopped.

Each is a few sentences in one voice, shifted in pitch and tempo, with its text and the phoneme of every mel frame.
"""

import json
from collections.abc import Iterator
from itertools import count, cycle
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import typer
from scipy.signal import lfilter, resample_poly

PIPER_RATE, PIPER_HOP = 22_050, 256
UP, DOWN = 160, 147  # from Piper's rate to 24 kHz
BLANK, START, END = 0, 1, 2


def open_voice(path: Path) -> onnxruntime.InferenceSession:
    """The voice, with each phoneme's duration as a second output."""
    model = onnx.load(path)
    for tensor in model.graph.initializer:  # voices may be stored in half precision
        if tensor.data_type == onnx.TensorProto.FLOAT16:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    durations = next(node.output[0] for node in model.graph.node if node.op_type == "Ceil")
    model.graph.output.append(onnx.ValueInfoProto(name=durations))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def say(voice: onnxruntime.InferenceSession, phonemes: list[int], tempo: float) -> tuple[np.ndarray, np.ndarray]:
    ids = np.array([START, BLANK, *(each for phoneme in phonemes for each in (phoneme, BLANK)), END])
    scales = np.array([0.5, tempo, 0.5], np.float32)
    wave, durations = voice.run(None, {"input": ids[None], "input_lengths": np.array([len(ids)]), "scales": scales})
    # A blank's frames count as the phoneme before it.
    return wave.ravel(), np.repeat(ids[np.arange(len(ids)) // 2 * 2], durations.ravel().astype(int))


def utterance(
    voice: onnxruntime.InferenceSession, rows: Iterator[tuple[str, list[int]]], rng: np.random.Generator
) -> dict[str, Any]:
    down = DOWN if rng.random() < 0.4 else int(rng.integers(128, 172))  # any other shifts the pitch
    tempo, seconds = rng.uniform(0.92, 1.1) * down / DOWN, rng.uniform(2.5, 16)
    texts, labels = [], []
    waves: list[np.ndarray] = []
    while sum(map(len, waves)) < seconds * PIPER_RATE:
        text, phonemes = next(rows)
        wave, label = say(voice, phonemes, tempo)
        pause = int(rng.integers(2, 22))
        texts.append(text + " " * int(rng.choice([1, 1, 2])))
        waves += [wave, np.zeros(pause * PIPER_HOP, np.float32)]
        labels += [label, np.zeros(pause, int)]
    wave = lfilter([1, rng.uniform(-0.4, 0.4)], 1, resample_poly(np.concatenate(waves), UP, down))
    wave *= rng.uniform(0.085, 0.13) / wave.std()
    wave += rng.normal(0, 10 ** rng.uniform(-4.3, -3), len(wave))
    return {"wave": wave.astype(np.float32), "labels": np.concatenate(labels), "text": "".join(texts).strip()}


def main(corpus: Path, data: Path, worker: int, workers: int, piper_voices: list[Path]) -> None:
    rows = cycle(json.loads(corpus.read_text())[worker::workers])
    voices, rng = [open_voice(path) for path in piper_voices], np.random.default_rng(worker)
    data.mkdir(parents=True, exist_ok=True)
    for number in count():
        partial = data / f"{worker}-{number}.part"
        with partial.open("wb") as file:
            np.savez(file, **utterance(voices[rng.integers(len(voices))], rows, rng))
        partial.rename(partial.with_suffix(".npz"))


if __name__ == "__main__":
    typer.run(main)
