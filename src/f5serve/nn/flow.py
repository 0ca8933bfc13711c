"""What any flow network is to an engine: a spec, weights, and a plain model that is the reference."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Protocol

from torch import Tensor, nn

from f5serve.nn.layout import Layout
from f5serve.nn.weights import with_weights


class FlowModule(nn.Module, ABC):
    """Over sequences laid end to end. No sequence's result depends on its neighbours."""

    @abstractmethod
    def velocity(
        self, x: Tensor, condition: Tensor, time: Tensor, layout: Layout, cache: Tensor | None = None
    ) -> Tensor:
        """`Engine.velocity` in plain PyTorch. `cache` is [slots, *slot_shape]."""


class NetworkSpec(Protocol):
    """A frozen dataclass of a network's sizes and switches."""

    @property
    def channels(self) -> int:
        """Of the mel."""

    @property
    def condition_dim(self) -> int: ...

    @property
    def heads(self) -> int: ...

    @property
    def reach(self) -> int:
        """How many frames back a convolution reads."""

    @property
    def block(self) -> int:
        """Frames in a block of a streamed sequence; 0 if it cannot stream."""

    @property
    def slot_shape(self) -> tuple[int, ...]:
        """Of a finished block in the cache. If it is empty there is no cache, and each hop solves its prefix again."""

    def module(self) -> FlowModule: ...


@dataclass(frozen=True)
class Network:
    """All that an engine is built from."""

    spec: NetworkSpec
    weights: dict[str, Tensor] = field(repr=False)  # float32 on the CPU, under the names of `spec.module()`

    def plain(self) -> FlowModule:
        """In float32 on the CPU. It shares the weights."""
        return with_weights(self.spec.module, self.weights)
