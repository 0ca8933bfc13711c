"""Server addresses as people type them."""

import re
from urllib.parse import urlsplit

from f5serve.core.errors import InputError

HTTP_PORT, GRPC_PORT, METRICS_PORT = 8000, 8001, 8002


def split_address(address: str, default_port: int) -> tuple[str, int]:
    """The host and port in `host`, `host:port` or `[IPv6]:port`, with or without a scheme."""
    address = address.strip()
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
        if host and host.encode("idna") and " " not in host:
            return host, port or default_port
    except ValueError:
        pass
    raise InputError(f"A server address must be HOST or HOST:PORT, with a port up to 65535, not {address!r:.80}")


def gateway_url(address: str) -> str:
    """Up to where the routes begin, so without any /v1. A secret in it is refused, and not repeated."""
    scheme, _, rest = address.strip().partition("://")
    if re.search("[@?#]", rest):
        raise InputError("A gateway's URL must have no user, password, query or fragment. Give its key as --api-key")
    split_address(address, HTTP_PORT)
    return f"{scheme.lower()}://{rest.rstrip('/').removesuffix('/v1')}"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host and not host.startswith("[") else f"{host}:{port}"
