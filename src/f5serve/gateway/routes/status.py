"""What the gateway serves, and whether it can."""

from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from f5serve.gateway.errors import ApiError
from f5serve.gateway.services import Shared

router = APIRouter(tags=["Status"])


@router.get("/v1/models")
@router.get("/v1/audio/models")
async def list_models(services: Shared) -> dict[str, Any]:
    """The default model first, under `data` as OpenAI lists things, and `models` for Open WebUI."""
    models = [
        {"id": name, "name": name, "object": "model", "created": services.models.created, "owned_by": "f5serve"}
        for name in services.models.by_name
    ]
    return {"object": "list", "data": models, "models": models}


@router.get("/health")
async def health() -> dict[str, str]:
    """The gateway is alive, whatever the state of Triton."""
    return {"status": "ok"}


@router.get("/ready")
def ready(services: Shared) -> dict[str, str]:
    """A replica of the default model takes requests. The other models do not count, so one cannot stop them all."""
    if not services.models.route(None).ready():
        raise ApiError(503, "No Triton of the default model is ready", "unavailable")
    return {"status": "ready"}


@router.get("/metrics", response_class=Response)
async def metrics(services: Shared) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_LATEST)
