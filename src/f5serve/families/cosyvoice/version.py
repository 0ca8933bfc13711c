"""How CosyVoice 2 and 3 differ, where their files do not say."""

from dataclasses import dataclass

from f5serve.families.base import TokenPlan
from f5serve.families.cosyvoice.text import EVENT_TAGS, TAGS
from f5serve.streaming.model_info import COSYVOICE_2, COSYVOICE_3

CODES = 6_561  # of the speech tokenizer. The language model's other outputs follow them, and each is a stop


@dataclass(frozen=True)
class Version:
    number: int
    stock_name: str
    outputs: int
    # The two inputs that lay out a prompt, counted as the outputs are. CosyVoice 2's come after them all.
    start: int
    task: int
    system_prompt: str
    tags: tuple[str, ...]
    silence: frozenset[int]  # the speech tokens whose long runs are cut, breaths too
    language: str  # the default for reading numbers
    hop_blocks: tuple[int, ...] = TokenPlan.hop_blocks

    @property
    def stock_repo(self) -> str:
        return f"FunAudioLLM/{self.stock_name}"

    @property
    def config(self) -> str:
        return f"cosyvoice{self.number}.yaml"

    @property
    def speech_tokenizer(self) -> str:
        return f"speech_tokenizer_v{self.number}.onnx"


V2 = Version(
    number=2,
    stock_name=COSYVOICE_2,
    outputs=CODES + 3,
    start=CODES + 3,
    task=CODES + 4,
    system_prompt="",
    tags=EVENT_TAGS,
    silence=frozenset(),
    language="auto",  # upstream spells numbers out for it
    hop_blocks=(1, 4, 12),  # few, since each hop solves all before it again
)
V3 = Version(
    number=3,
    stock_name=COSYVOICE_3,
    outputs=CODES + 200,
    start=CODES,
    task=CODES + 2,
    system_prompt="You are a helpful assistant.",
    tags=TAGS,
    silence=frozenset({1, 2, 28, 29, 55, 248, 494, 2241, 2242, 2322, 2323}),
    language="none",  # it reads numbers itself, in each of its languages. By script, German would get English ones
)
VERSIONS = {3: V3, 2: V2}  # the first serves a folder that could be either
