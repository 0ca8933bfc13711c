"""How many requests and contexts each key has open."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from f5serve.gateway.config import Config
from f5serve.gateway.errors import ApiError

COUNTED_PATHS = ("/v1/", "/tts/")  # by their starts


class Places:
    """For the event loop alone. Without keys there is no limit, since every client is the same caller."""

    def __init__(self, config: Config) -> None:
        self.limit = config.max_concurrent if config.keys else None
        self._open: Counter[str] = Counter()

    def take(self, owner: str) -> Callable[[], None]:
        """Gives the function that frees the place."""
        if self.limit and self._open[owner] >= self.limit:
            raise ApiError(
                429, f"This key has reached its limit of {self.limit} concurrent requests", "concurrency_limit"
            )
        self._open[owner] += 1
        return partial(self._open.subtract, [owner])
