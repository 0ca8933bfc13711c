"""What a benchmark's flags choose. Each record is checked when built, and needs no heavy import."""

from dataclasses import dataclass
from pathlib import Path

from f5serve.client import protocol
from f5serve.client.address import GRPC_PORT, METRICS_PORT, join_address, split_address
from f5serve.core.errors import InputError
from f5serve.core.fields import check_choice, check_range
from f5serve.core.languages import language_code

BUNDLED = ("standard", "sentences", "paragraphs")
MAX_IN_FLIGHT = 4_096  # each is a thread
SECONDS = (0.001, 86_400)
_COUNT = (1, 10**9)
_PORT = (1, 65_535)


@dataclass(frozen=True)
class Target:
    """Which server to call, and how."""

    server_addr: str = "localhost"
    server_port: int = GRPC_PORT
    metrics_port: int | None = None
    model_name: str = protocol.MODEL
    streaming: bool = False
    like_gateway: bool = False
    timeout: float = 600.0

    def __post_init__(self) -> None:
        check_range("--server-port", self.server_port, _PORT, whole=True)
        if self.metrics_port is not None:
            check_range("--metrics-port", self.metrics_port, _PORT, whole=True)
        check_range("--timeout", self.timeout, SECONDS)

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


@dataclass(frozen=True)
class Source:
    """What to say, and in which voices."""

    reference_audio: Path | None = None
    reference_text: str = ""
    target_text: str = ""
    manifest_path: Path | None = None
    audio_root: Path | None = None
    workload: str | None = None
    huggingface_dataset: str = "yuekai/seed_tts"
    split_name: str = "wenetspeech4tts"
    limit: int | None = None

    def __post_init__(self) -> None:
        single = self.reference_audio or self.reference_text or self.target_text
        if sum(bool(given) for given in (single, self.manifest_path, self.workload)) > 1:
            raise InputError("Give only one of --target-text with its reference, --manifest-path and --workload")
        if single and not self.target_text:
            raise InputError("A single request needs --target-text")
        if self.workload is not None:
            check_choice("--workload", self.workload, BUNDLED)
        if self.limit is not None:
            check_range("--limit", self.limit, _COUNT, whole=True)


@dataclass(frozen=True)
class Loop:
    """A closed loop: tasks that each wait for their answer before they ask again."""

    num_tasks: int = 1
    batch_size: int = 1
    requests: int | None = None
    seconds: float | None = None
    warmup: int | None = None
    log_interval: int = 5

    def __post_init__(self) -> None:
        check_range("--num-tasks", self.num_tasks, (1, MAX_IN_FLIGHT), whole=True)
        check_range("--batch-size", self.batch_size, (1, MAX_IN_FLIGHT // self.num_tasks), whole=True)
        check_range("--log-interval", self.log_interval, _COUNT, whole=True)
        if self.requests is not None:
            check_range("--requests", self.requests, _COUNT, whole=True)
        if self.seconds is not None:
            check_range("--seconds", self.seconds, SECONDS)
        if self.warmup is not None:
            check_range("--warmup", self.warmup, (0, _COUNT[1]), whole=True)


@dataclass(frozen=True)
class Sweep:
    """Levels of rising load, and the target that each is held to."""

    loads: tuple[float, ...]  # with none, they are searched for
    seconds: float  # of each level
    target_ms: float
    time_limit: float | None = None

    def __post_init__(self) -> None:
        check_range("--seconds", self.seconds, SECONDS)
        check_range("--target-ms", self.target_ms, (0.001, 10**8))
        if self.time_limit is not None:
            check_range("--time-limit", self.time_limit, SECONDS)


def parse_loads(flag: str, text: str | None, *, whole: bool) -> tuple[float, ...]:
    """Numbers with commas or spaces between them."""
    loads = []
    for word in (text or "").replace(",", " ").split():
        try:
            load: object = int(word) if whole else float(word)
        except ValueError:
            load = word
        check_range(f"Each of {flag}", load, (1 if whole else 0.001, MAX_IN_FLIGHT), whole=whole)
        loads.append(float(word))
    return tuple(loads)


@dataclass(frozen=True)
class Scoring:
    """How saved audio is scored."""

    compute_wer: bool = False
    asr_model: str = "openai/whisper-large-v3"
    asr_language: str | None = None
    speaker_model: str | None = None
    score_device: str = "cpu"

    def __post_init__(self) -> None:
        object.__setattr__(self, "asr_language", language_code(self.asr_language))

    @property
    def wanted(self) -> bool:
        return self.compute_wer or bool(self.speaker_model)


@dataclass(frozen=True)
class Tolerances:
    """How much worse a run may be before it counts as a regression."""

    speed_tolerance: float = 10.0  # percent
    wer_tolerance: float = 1.0  # percentage points
    similarity_tolerance: float = 0.02

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_range(f"--{name.replace('_', '-')}", value, (0, 10**6))
