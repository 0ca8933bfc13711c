"""What a benchmark's flags choose. Each record is checked when built, and needs no heavy import."""

from dataclasses import dataclass, replace
from pathlib import Path

from f5serve.client import protocol
from f5serve.client.address import GRPC_PORT, METRICS_PORT, join_address, split_address
from f5serve.core.errors import InputError
from f5serve.core.fields import check_range, declarations, declared
from f5serve.core.languages import language_code

MAX_IN_FLIGHT = 4_096  # each is a thread
GATEWAY_SWEEP = {"seconds": 90.0, "target_ms": 120.0}  # the defaults for listeners through the gateway
_SECONDS = (0.001, 86_400)
_MILLISECONDS = (0.001, 10**8)
_COUNT = (1, 10**9)
_PORT = (1, 65_535)
_TOLERANCE = (0, 10**6)


@dataclass(frozen=True)
class _Checked:
    """These are set by flags alone, so an error names the flag."""

    def __post_init__(self) -> None:
        for name, declaration in declarations(self).items():
            replace(declaration, name=f"--{name.replace('_', '-')}").check(getattr(self, name))


@dataclass(frozen=True)
class Target(_Checked):
    """Which server to call, and how."""

    server_addr: str = declared("localhost", "Triton's host, or HOST:PORT.")
    server_port: int = declared(GRPC_PORT, "Triton's gRPC port.", within=_PORT)
    metrics_port: int | None = declared(
        None, f"Triton's metrics port, for time per stage: {METRICS_PORT} if gRPC's is {GRPC_PORT}.", within=_PORT
    )
    model_name: str = declared(protocol.MODEL, "The Triton model to call.")
    streaming: bool = declared(False, f"Stream through {protocol.STREAM_MODEL}, and time the first audio.")
    like_gateway: bool = declared(False, "Stream as the gateway does, with one call a chunk.")
    timeout: float = declared(600.0, "Seconds after which a request counts as failed.", within=_SECONDS)

    @property
    def address(self) -> str:
        return join_address(*split_address(self.server_addr, self.server_port))

    @property
    def metrics_address(self) -> str | None:
        """Beside a gRPC port that is not the default, the default metrics port may be another server's."""
        host, port = split_address(self.address, GRPC_PORT)
        metrics_port = self.metrics_port or (METRICS_PORT if port == GRPC_PORT else None)
        return join_address(host, metrics_port) if metrics_port else None

    @property
    def model(self) -> str:
        """The model that speaks, which the stream model only stands in front of."""
        return protocol.MODEL if self.model_name == protocol.STREAM_MODEL else self.model_name

    @property
    def route(self) -> str:
        if self.like_gateway:
            return "chunks"
        return "stream" if self.streaming or self.model_name == protocol.STREAM_MODEL else "whole"


@dataclass(frozen=True, repr=False)  # it holds a secret
class Gateway:
    """Listeners who call the speech API, in place of Triton."""

    url: str | None = declared(None, "The gateway, such as http://localhost:8080. Without it, listeners call Triton.")
    api_key: str | None = declared(None, "The gateway's key, if it has any.")
    voice: str | None = declared(None, "A stored voice's name or id, in place of the workload's clips.")
    format: str = declared("mp3", "What the listeners ask for: any format of the speech API.")


@dataclass(frozen=True)
class Source(_Checked):
    """What to say, and in which voices."""

    reference_audio: Path | None = declared(None, "The clip for a single request. A bundled one is used if left out.")
    reference_text: str = declared("", "The words that the clip says.")
    target_text: str = declared("", "What to say in a single request.")
    manifest_path: Path | None = declared(
        None, "A file of utt|prompt_text|prompt_wav|gt_text lines, or a LibriSpeech-PC list."
    )
    audio_root: Path | None = declared(None, "The folder that the manifest's paths start from, if not its own.")
    workload: str | None = declared(
        None, "Bundled English text in the bundled voice.", among=("standard", "sentences", "paragraphs", "replies")
    )
    huggingface_dataset: str = declared(
        "yuekai/seed_tts", "A test set's name on the hub, or its local folder or Parquet file."
    )
    split_name: str = declared("wenetspeech4tts", "The test set's split.")
    limit: int | None = declared(None, "Use only this many utterances, from the start.", within=_COUNT)

    def __post_init__(self) -> None:
        single = self.reference_audio or self.reference_text or self.target_text
        if sum(bool(given) for given in (single, self.manifest_path, self.workload)) > 1:
            raise InputError("Give only one of --target-text with its reference, --manifest-path and --workload")
        if single and not self.target_text:
            raise InputError("A single request needs --target-text")
        if bool(self.reference_audio) != bool(self.reference_text):
            raise InputError("--reference-audio and --reference-text go together: a clip, and the words that it says")
        super().__post_init__()


@dataclass(frozen=True)
class Loop(_Checked):
    """A closed loop: tasks that each wait for their answer before they ask again."""

    num_tasks: int = declared(1, "Tasks that send at the same time.", within=(1, MAX_IN_FLIGHT))
    batch_size: int = declared(1, "Requests that each task sends at once.")
    requests: int | None = declared(
        None, "Requests in all, going round the utterances again if need be. Each once if left out.", within=_COUNT
    )
    seconds: float | None = declared(None, "Keep sending for this long.", within=_SECONDS)
    warmup: int | None = declared(
        None, "Requests sent first and in no figure. If left out, 1, or 0 for a single request.", within=(0, _COUNT[1])
    )
    log_interval: int = declared(5, "Show progress after this many requests a task.", within=_COUNT)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("--batch-size", self.batch_size, (1, MAX_IN_FLIGHT // self.num_tasks), whole=True)


@dataclass(frozen=True)
class Sweep(_Checked):
    """Levels of rising load, and the target that each is held to."""

    seconds: float = declared(20, "How long each load is held.", within=_SECONDS)
    target_ms: float = declared(1000, "The limit on p95 of latency, or of first audio.", within=_MILLISECONDS)
    time_limit: float | None = declared(
        None, "Stop after this many seconds, and report the loads finished by then.", within=_SECONDS
    )


@dataclass(frozen=True)
class StreamSweep(Sweep):
    seconds: float = declared(
        20, f"How long each count is held: {GATEWAY_SWEEP['seconds']:g} with --url.", within=_SECONDS
    )
    target_ms: float = declared(
        300, f"The limit on p95 of first audio: {GATEWAY_SWEEP['target_ms']:g} with --url.", within=_MILLISECONDS
    )


def parse_loads(flag: str, text: str | None, *, whole: bool) -> list[float]:
    """Numbers with commas or spaces between them."""
    words = (text or "").replace(",", " ").split()
    for word in words:
        try:
            load: object = int(word) if whole else float(word)
        except ValueError:
            load = word
        check_range(f"Each of {flag}", load, (1 if whole else 0.001, MAX_IN_FLIGHT), whole=whole)
    return [float(word) for word in words]


@dataclass(frozen=True)
class Scoring:
    """How saved audio is scored."""

    compute_wer: bool = declared(False, "Score word errors with Whisper, or character errors for Chinese.")
    asr_model: str = declared("openai/whisper-large-v3", "Whisper's name on the hub, or its folder.")
    asr_language: str | None = declared(None, "The texts' language. If left out, --language, or else judged by script.")
    speaker_model: str | None = declared(
        None, "Score speaker similarity with resemblyzer, or with an x-vector model's hub name or folder."
    )
    score_device: str = declared("cpu", "Where the scoring models run: cpu, cuda or cuda:N.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "asr_language", language_code(self.asr_language))

    @property
    def wanted(self) -> bool:
        return self.compute_wer or bool(self.speaker_model)


@dataclass(frozen=True)
class Tolerances(_Checked):
    """How much worse a run may be before it counts as a regression."""

    speed_tolerance: float = declared(
        10.0, "Percent by which RTF, p50, p95 or the highest load may be worse.", within=_TOLERANCE
    )
    wer_tolerance: float = declared(1.0, "Percentage points by which an error rate may rise.", within=_TOLERANCE)
    similarity_tolerance: float = declared(0.02, "How far speaker similarity may fall.", within=_TOLERANCE)
