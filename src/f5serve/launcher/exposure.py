"""What an operator is told of Triton's ports, which have no keys."""

from ipaddress import ip_address

from f5serve.launcher.binary import Triton

_SAFE_FROM = (2, 59)  # the last of NVIDIA's fixes for races between a call's cancellation and its reply


def deadline_warning(triton: Triton) -> str | None:
    """None if this release has the fixes."""
    release = triton.release
    if release and release >= _SAFE_FROM:
        return None
    safe = "{}.{}".format(*_SAFE_FROM)
    which = "Triton {}.{}".format(*release) if release else f"this Triton, if it is older than {safe}"
    return (
        f"A gRPC client's deadline (client_timeout) or cancellation can crash {which}. "
        "Have clients use the gateway or HTTP, or set no deadline; "
        f"or run Triton {safe} or later, as the Docker image does"
    )


def exposure_warning(triton: Triton, host: str) -> str | None:
    """None if only this machine can reach the numeric `host`."""
    address = ip_address(host)
    if (getattr(address, "ipv4_mapped", None) or address).is_loopback:
        return None
    exposed = (
        f"Triton listens on {host} and has no keys, so anyone who can reach its ports can use the model. "
        "Pass --triton-host 127.0.0.1, or keep them behind a firewall"
    )
    return ". ".join(filter(None, [exposed, deadline_warning(triton)]))
