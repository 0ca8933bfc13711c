"""Which slots of the engine's cache hold which finished blocks. It touches no tensor, and is for one thread."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from f5serve.families.base import FlowTask

Block = tuple[int, ...]  # a slot for each step and, within a step, for each guidance branch


class Reserved(NamedTuple):
    """The slots of one hop."""

    start: int  # frames that are cached, and are not solved again
    blocks: tuple[Block, ...]  # from the sentence's start: the cached ones, then those that the hop stores


@dataclass(eq=False)
class _Prefix:
    blocks: list[Block]
    users: int = 1


@dataclass(eq=False)
class Sentence:
    """What a streamed chunk holds between its hops."""

    voice: Hashable
    voice_frames: int  # at its start, which are the same in every sentence of this voice
    blocks: list[Block] = field(default_factory=list)
    prefix: _Prefix | None = None  # the first of `blocks`, if it shares them
    released: bool = False


class BlockCache:
    """A sentence's blocks are freed with it. A voice's own blocks are shared, and stay until their room is needed.

    Nothing waits for room. A block that finds none is solved again by each later hop, with the same result.
    """

    def __init__(self, slots: int, block: int) -> None:
        self._block, self._free = block, list(reversed(range(slots)))
        self._prefixes: dict[Hashable, _Prefix] = {}  # least recently used first

    @property
    def free_slots(self) -> int:
        return len(self._free)

    def reserve(self, sentence: Sentence, task: FlowTask, *, last: bool) -> Reserved:
        """For a sentence's next hop. Its earlier hops must have succeeded."""
        self._share(sentence, (sentence.voice, task.times, task.weights))
        start, size = len(sentence.blocks) * self._block, (len(task.times) - 1) * task.branches
        while not last and len(sentence.blocks) < task.frames // self._block and self._make_room(size):
            sentence.blocks.append(tuple(self._free.pop() for _ in range(size)))
        return Reserved(start, tuple(sentence.blocks))

    def release(self, sentence: Sentence) -> None:
        shared = 0
        if sentence.prefix:
            sentence.prefix.users -= 1
            shared = len(sentence.prefix.blocks)
        self._free += [slot for block in sentence.blocks[shared:] for slot in block]
        sentence.blocks, sentence.prefix, sentence.released = [], None, True

    def _share(self, sentence: Sentence, key: Hashable) -> None:
        """Start from the voice's blocks, or offer them once a hop has solved them."""
        count = sentence.voice_frames // self._block
        if prefix := self._prefixes.get(key):
            if not sentence.blocks:
                prefix.users += 1
                sentence.prefix, sentence.blocks = prefix, prefix.blocks.copy()
                self._prefixes[key] = self._prefixes.pop(key)
        elif 0 < count <= len(sentence.blocks):
            sentence.prefix = self._prefixes[key] = _Prefix(sentence.blocks[:count])

    def _make_room(self, slots: int) -> bool:
        while len(self._free) < slots:
            if (unused := next((key for key, each in self._prefixes.items() if not each.users), None)) is None:
                return False
            self._free += [slot for block in self._prefixes.pop(unused).blocks for slot in block]
        return True
