"""What the gateway serves, and whether it can."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from f5serve.gateway.errors import ApiError
from f5serve.gateway.keys import OPERATOR
from f5serve.gateway.services import Shared

router = APIRouter(tags=["Status"])
probes = APIRouter(tags=["Status"])  # which need no key

_DESCRIBED = ("family", "sample_rate", "needs_transcript", "ignored_options", "refused_options")


@router.get("/v1/models")
@router.get("/v1/audio/models")
async def list_models(services: Shared) -> dict[str, Any]:
    """The default model first, under `data` as OpenAI lists things, and `models` for Open WebUI."""
    models = [await fetch_model(name, services) for name in services.models.by_name]
    return {"object": "list", "data": models, "models": models}


@router.get("/v1/models/{model:path}")
async def fetch_model(model: str, services: Shared) -> dict[str, Any]:
    """The model that a speech request with this name would use. What it says of itself is null until it answers."""
    deployment = services.models.route(model)
    name, info = deployment.name, deployment.last_info
    listed = {"id": name, "name": name, "object": "model", "created": services.models.created, "owned_by": "f5serve"}
    described = {name: info and getattr(info, name) for name in _DESCRIBED}
    return listed | described | {"defaults": info and info.defaults.given()}


@probes.get("/health")
@probes.head("/health", include_in_schema=False)
async def health() -> dict[str, str]:
    """The gateway is alive, whatever the state of Triton."""
    return {"status": "ok"}


@probes.get("/ready", responses={503: {"description": "No replica is ready"}})
@probes.head("/ready", include_in_schema=False)
def ready(services: Shared) -> dict[str, str]:
    """A replica of the default model takes requests. The other models do not count, so one cannot stop them all."""
    if not services.models.route(None).ready():
        raise ApiError(503, "No Triton of the default model is ready", "unavailable")
    return {"status": "ready"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request, services: Shared) -> Response:
    """In Prometheus's text format. Only the operator's key and the metrics key see the usage of other keys."""
    owner, name = request.state.record.caller
    report = await services.lanes.run(owner, "voices", services.metrics.report, None if owner == OPERATOR else name)
    return Response(report, media_type=CONTENT_TYPE_LATEST)
