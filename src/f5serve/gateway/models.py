"""The deployments behind the gateway, by model name."""

import asyncio
import threading
import time
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from f5serve.client.balancer import Balancer
from f5serve.core.errors import F5ServeError, InputError, UnavailableError
from f5serve.gateway.config import DEFAULT_MODEL, Config
from f5serve.streaming.model_info import ModelInfo

_REFRESH_SECONDS = 1.0


class Deployment:
    """The replicas of one model. A thread follows their description, which a restart may change."""

    def __init__(self, name: str, addresses: str) -> None:
        self.name = name
        self.balancer = Balancer([address.strip() for address in addresses.split(",") if address.strip()])
        self.last_info: ModelInfo | None = None  # None until Triton has first answered
        self.description: dict[str, Any] = {}  # as Triton gave it
        self._answers = False
        self._next = _promise()
        self._wanted, self._is_closed = threading.Event(), False
        threading.Thread(target=self._follow, name="f5serve-deployment", daemon=True).start()

    async def info(self) -> ModelInfo:
        """It waits for Triton only if Triton did not answer when last asked."""
        return self.last_info if self.last_info and self._answers else await asyncio.wrap_future(self._ask())

    def ready(self) -> bool:
        with suppress(F5ServeError):
            return self.balancer.ready() and (self._answers or bool(self._ask().result()))
        return False

    def close(self) -> None:
        self._is_closed = True
        self._wanted.set()
        self.balancer.close()

    def _ask(self) -> Future[ModelInfo]:
        """Requests share one call, so that none holds a thread while Triton is silent."""
        answer = self._next
        self._wanted.set()
        return answer

    def _follow(self) -> None:
        while not self._is_closed:
            self._wanted.clear()
            answer, self._next = self._next, _promise()
            try:
                self.last_info = self._refresh()
            except Exception as error:
                self._answers &= not isinstance(error, UnavailableError)
                answer.set_exception(error)
            else:
                self._answers = True
                answer.set_result(self.last_info)
            self._wanted.wait(_REFRESH_SECONDS)
        self._next.set_exception(UnavailableError("The gateway is stopping"))

    def _refresh(self) -> ModelInfo:
        described = self.balancer.describe()
        if self.last_info and (described is self.description or described == self.description):
            return self.last_info
        info = ModelInfo.described(described)
        info.normaliser.warm_up()
        self.description = described
        return info


def _promise() -> Future[ModelInfo]:
    """A future that none of those who wait for it can cancel."""
    future: Future[ModelInfo] = Future()
    future.set_running_or_notify_cancel()
    return future


class Deployments:
    def __init__(self, config: Config) -> None:
        addresses = {DEFAULT_MODEL: config.triton, **config.routes}
        self.by_name = {name: Deployment(name, each) for name, each in addresses.items()}
        self._by_folded_name = {name.casefold(): model for name, model in reversed(self.by_name.items())}
        self.created = int(time.time())

    def find(self, name: str | None) -> Deployment | None:
        """In any case."""
        name = (name or "").strip()
        return self.by_name.get(name) or self._by_folded_name.get(name.casefold())

    def route(self, name: str | None) -> Deployment:
        """Clients send OpenAI's model names, so a name that we do not know gets the default."""
        return self.find(name) or self.by_name[DEFAULT_MODEL]

    def of_voice(self, name: str) -> Deployment:
        """A voice's model was chosen on purpose, so no other stands in for it."""
        if not (found := self.find(name)):
            raise InputError(f"The voice's model {name!r:.120} is none of this gateway's: {', '.join(self.by_name)}")
        return found

    def need_transcripts(self, name: str | None) -> bool:
        """Whether the named model, or with no name every model, is not known to take a clip without one."""
        models = [found] if (found := self.find(name)) else self.by_name.values()
        return all(not each.last_info or each.last_info.needs_transcript for each in models)

    def close(self) -> None:
        for model in self.by_name.values():
            model.close()
