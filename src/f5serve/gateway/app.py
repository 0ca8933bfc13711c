"""The gateway's parts, put together as one ASGI application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from f5serve import __version__
from f5serve.gateway.config import Config
from f5serve.gateway.errors import answer_error
from f5serve.gateway.guard import Cors, Guard
from f5serve.gateway.page import add_page
from f5serve.gateway.recorder import Recorder
from f5serve.gateway.routes import jobs, speech, status, tts, voices
from f5serve.gateway.services import Services


def create_app(config: Config, *, warm: bool = False) -> FastAPI:
    """If `warm`, it serves only once its first encoder has started."""
    services = Services(config)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with closing(services):
            if warm:
                await services.encoders.warm_up()
            yield

    app = FastAPIOffline(
        title="f5serve",
        summary="OpenAI's speech API over F5-TTS, with stored voices",
        version=__version__,
        redoc_url=None,
        static_url="/docs/static",
        lifespan=lifespan,
        responses={"4XX": {"description": "`error.message` says what is wrong"}},
        exception_handlers=dict.fromkeys((HTTPException, RequestValidationError), answer_error),
    )
    app.state.services = services
    for routes in (speech, tts, voices, jobs, status):
        # Guard checks the key. This only gives the OpenAPI page a field for it.
        app.include_router(routes.router, dependencies=[Depends(HTTPBearer(auto_error=False))] if config.keys else [])
    app.include_router(tts.sockets)
    app.include_router(status.probes)
    add_page(app)
    app.add_middleware(Guard, config=config, budget=services.budget, places=services.places)
    app.add_middleware(Recorder, records=services.records)  # it answers what Guard raises
    if config.origins:  # outermost, so that a page can read errors too
        app.add_middleware(Cors, origins=config.origins)
    return app
