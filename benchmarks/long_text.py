"""Long text through a real Triton: its time, a stream's memory, and the words that are heard.

    python -m benchmarks.long_text time
    python -m benchmarks.long_text memory
    python -m benchmarks.long_text speak FOLDER
    python -m benchmarks.long_text score FOLDER    # needs Whisper and no server, so it may run on another host

Each prints its figures as JSON, and exits with status 1 if they miss the target. F5SERVE_* variables reach the server.
"""

import json
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import typer

from f5serve.asr.transcriber import Transcriber
from f5serve.audio.files import save_audio
from f5serve.audio.speech import Speech
from f5serve.bench.quality import read_saved
from f5serve.bench.sender import stream_like_gateway
from f5serve.bench.wer import error_rate
from f5serve.bench.workloads import passages
from f5serve.cli.clips import read_clip
from f5serve.cli.main import main
from f5serve.client.grpc import GrpcClient
from f5serve.core.options import Options
from f5serve.streaming.model_info import ModelInfo
from tests.support.servers import Server, start_server

MAX_TIME_RATIO = 11
MAX_KEPT_SHARE = 0.1  # of the long stream's audio, by which the server's peak memory may rise
MAX_EXTRA_POINTS = 5
MEGABYTE = 2**20

CLIP = read_clip(None, None)
SENTENCES, PARAGRAPHS = passages("sentences"), passages("paragraphs")

app = typer.Typer(add_completion=False, help=__doc__)


@app.command("time")
def time_(model: str = "demo", steps: int = 16, paragraphs: int = 2, rounds: int = 3) -> None:
    """Time a text and ten copies of it, in turn. The best round of each counts."""
    options, text = Options(steps=steps, seed=1), passage(paragraphs)
    wall: dict[int, list[float]] = {1: [], 10: []}
    cpu: dict[int, list[float]] = {1: [], 10: []}  # less disturbed by other work on the host
    with serving(model) as (server, client):
        client.speak(text, CLIP, options).result()
        for copies in [1, 10] * rounds:
            began, spent = time.monotonic(), cpu_seconds(server)
            client.speak("\n\n".join([text] * copies), CLIP, options).result()
            wall[copies].append(round(time.monotonic() - began, 3))
            cpu[copies].append(round(cpu_seconds(server) - spent, 3))
        figures = setup(client, steps) | {"words": len(text.split()), "seconds": wall, "server_cpu_seconds": cpu}
    ratio = min(wall[10]) / min(wall[1])
    report(figures | {"ratio": round(ratio, 2)}, passed=ratio <= MAX_TIME_RATIO)


@app.command()
def memory(model: str = "demo", steps: int = 1, paragraphs: int = 16) -> None:
    """Compare the server's peak memory over ten streams in turn with that during one stream as long as all ten.

    The ten also warm up the threads' heaps. A long warm-up stream would not do: what it left would hide the growth.

    The tritonserver process keeps each piece of an f5_tts_stream reply until the stream ends, so on that route its
    memory is reported and not judged. With one call a chunk, as the gateway makes them, every process is judged.
    """
    options, short, long = Options(steps=steps, seed=1), passage(paragraphs), passage(10 * paragraphs)
    with serving(model) as (server, client):
        info = ModelInfo.described(client.describe())
        options, pace = options.over(info.defaults), info.pace(CLIP)
        figures, passed = setup(client, steps) | {"words": [len(short.split()), len(long.split())]}, True
        for route, stream, judged in [
            ("a_call_a_chunk", lambda text: stream_like_gateway(client, text, CLIP, pace, options, info), "all_mb"),
            ("f5_tts_stream", lambda text: client.stream(text, CLIP, options), "without_tritonserver_mb"),
        ]:
            before = peaks(server, chain.from_iterable(map(stream, [short] * 10)))
            after = peaks(server, stream(long))
            figures[route] = {name: [before[name], after[name]] for name in before}
            passed &= after[judged] - before[judged] <= MAX_KEPT_SHARE * after["audio_mb"]
    report(figures, passed=passed)


@app.command()
def speak(folder: Path, model: str = "demo", steps: int = 16, seed: int = 1, only: str | None = None) -> None:
    """Save each sentence alone, and a long text of the same sentences, both whole and streamed.

    --only makes one of the three: sentences, whole or streamed.
    """
    options = Options(steps=steps, seed=seed)
    text = "\n\n".join([*PARAGRAPHS, " ".join(PARAGRAPHS)])  # the second time, the splitter must find every break
    texts = {"sentences": SENTENCES, "whole": [text], "streamed": [text]}
    with serving(model) as (_, client):
        for kind in [only] if only else texts:
            for number, each in enumerate(texts[kind]):
                if kind == "streamed":
                    pieces = list(client.stream(each, CLIP, options))
                else:
                    pieces = [client.speak(each, CLIP, options).result()]
                samples = np.concatenate([piece.samples for piece in pieces])
                save_audio(folder / clip_name(kind, number), samples, pieces[0].sample_rate)
        run = {"setup": setup(client, steps) | {"seed": seed}, "texts": texts}
    (folder / "run.json").write_text(json.dumps(run, indent=1), encoding="utf-8")


@app.command()
def score(folder: Path, asr_model: str = "openai/whisper-base") -> None:
    """Transcribe what `speak` saved, and compare the long text's word error rate with the sentences'."""
    run = json.loads((folder / "run.json").read_text(encoding="utf-8"))
    whisper, scores, heard = Transcriber(asr_model), {}, {}
    for kind, texts in run["texts"].items():
        clips = [read_saved(folder, clip_name(kind, number)) for number in range(len(texts))]
        heard[kind] = [whisper.transcribe(samples, rate, "en") for samples, rate in clips]
        scores[kind] = {
            "words": sum(len(text.split()) for text in texts),
            "audio_seconds": round(sum(len(samples) / rate for samples, rate in clips), 1),
            "word_errors_percent": round(100 * error_rate(texts, heard[kind], "en"), 1),
        }
    (folder / "heard.json").write_text(json.dumps(heard, indent=1), encoding="utf-8")
    rates = {kind: figures["word_errors_percent"] for kind, figures in scores.items()}
    passed = max(rates.values()) - rates["sentences"] <= MAX_EXTRA_POINTS
    report(run["setup"] | {"asr_model": asr_model} | scores, passed=passed)


@contextmanager
def serving(model: str) -> Iterator[tuple[Server, GrpcClient]]:
    with start_server(model) as server, closing(GrpcClient(server.grpc)) as client:
        yield server, client


def passage(paragraphs: int) -> str:
    return "\n\n".join(islice(cycle(PARAGRAPHS), paragraphs))


def clip_name(kind: str, number: int) -> str:
    return f"{kind}-{number:02}.flac"


def peaks(server: Server, pieces: Iterable[Speech]) -> dict[str, int]:
    """Look at the server's memory after each piece."""
    triton, audio, whole, ours = server.processes()["triton"], 0, 0, 0
    for piece in pieces:
        audio += piece.samples.nbytes
        whole, ours = max(whole, server.memory()), max(ours, server.memory(without=triton))
    return {"audio_mb": audio // MEGABYTE, "all_mb": whole // MEGABYTE, "without_tritonserver_mb": ours // MEGABYTE}


def cpu_seconds(server: Server) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in server.processes().values())


def setup(client: GrpcClient, steps: int) -> dict[str, Any]:
    served = client.describe()
    return {name: served.get(name) for name in ("model", "engine", "precision", "device", "gpu")} | {"steps": steps}


def report(figures: dict[str, Any], *, passed: bool) -> None:
    typer.echo(json.dumps(figures | {"passed": passed}))
    raise typer.Exit(0 if passed else 1)


if __name__ == "__main__":
    main(app, "python -m benchmarks.long_text")
