"""The web page's files. They need no key, so they are served from memory, and a request costs no thread or file."""

import json
from dataclasses import asdict
from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from f5serve.core.options import OPTIONS

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; media-src 'self' blob:; "
        "connect-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # so that an upgrade never leaves old scripts with a new page
}
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def add_page(app: FastAPI) -> None:
    folder = Path(__file__).parent / "web"
    files = {each.name: each.read_bytes() for each in folder.iterdir() if each.suffix in _MEDIA_TYPES}
    options = [asdict(each) | {"type": each.type.__name__, "tags": sorted(each.tags)} for each in OPTIONS.values()]
    files["declared-options.js"] = f"export default {json.dumps(options)};\n".encode()

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    @app.api_route("/web/{path:path}", methods=["GET", "HEAD"], include_in_schema=False)
    async def page_file(request: Request) -> Response:
        if (name := request.path_params.get("path", "index.html")) not in files:
            raise HTTPException(404)
        return Response(files[name], headers=_HEADERS, media_type=_MEDIA_TYPES[Path(name).suffix])
