"""What `say` is asked to speak, and its chunks, where they are planned in this process."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

import typer

from f5serve.core.chunk import Chunk
from f5serve.core.clip import Clip
from f5serve.core.options import Options
from f5serve.streaming.chunker import plan_chunks
from f5serve.streaming.model_info import ModelInfo
from f5serve.streaming.speakers import FindVoice, Speaker
from f5serve.text.directions import read_directions


@dataclass(frozen=True)
class Script:
    text: str
    clip: Clip
    voice_defaults: Options
    given: Options  # seeded
    streaming: bool
    lexicon: Mapping[str, str]  # over the model's own
    find_voice: FindVoice

    @property
    def fits_one_request(self) -> bool:
        """Triton takes one clip and no lexicon."""
        return not (self.lexicon or read_directions(self.text).voices)

    def plan(self, info: ModelInfo) -> tuple[Iterator[Chunk], Callable[[Chunk], Clip]]:
        """With the way to each chunk's clip."""
        info = info.with_lexicon(self.lexicon)

        @cache
        def speaker(name: str | None) -> Speaker:
            clip, defaults = (self.clip, self.voice_defaults) if name is None else self.find_voice(name)
            return Speaker(clip, info.pace(clip), info.options_for(self.given, defaults))

        _, pace, options = speaker(None)
        chunks = plan_chunks(self.text, pace, options, info, streaming=self.streaming, speakers=speaker)
        info.normaliser.warn_of_dropped(self.text, options.language)
        return chunks, lambda chunk: speaker(chunk.voice).clip


def print_chunks(chunks: Iterable[Chunk]) -> None:
    for chunk in chunks:
        if chunk.text:
            typer.echo(chunk.text)
