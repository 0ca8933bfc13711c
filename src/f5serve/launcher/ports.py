"""Where a deployment listens."""

import errno
import socket
from dataclasses import dataclass

from f5serve.client.address import GRPC_PORT, HTTP_PORT, METRICS_PORT
from f5serve.core.errors import SetupError
from f5serve.core.fields import check_range

REPLICA_STRIDE = 100


@dataclass(frozen=True)
class Ports:
    """One Triton's."""

    http: int = HTTP_PORT
    grpc: int = GRPC_PORT
    metrics: int = METRICS_PORT

    def of_replica(self, index: int) -> "Ports":
        shift = index * REPLICA_STRIDE
        return Ports(self.http + shift, self.grpc + shift, self.metrics + shift)

    def by_flag(self) -> dict[str, int]:
        """Triton and `f5serve serve` spell these flags alike."""
        return {"--http-port": self.http, "--grpc-port": self.grpc, "--metrics-port": self.metrics}


def numeric_host(host: str) -> str:
    """The IP address for a name, IPv4 if it has one, since Triton resolves none."""
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise SetupError(f"Cannot listen on {host!r}: it is neither an IP address nor a name of one") from None
    return str(min(found)[4][0])


def reachable_host(host: str) -> str:
    """Where this machine finds a server that listens on the numeric `host`."""
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def check_free(wanted: list[tuple[str, str, int]]) -> None:
    """Refuse any (flag, numeric host, port) that cannot be listened on, before minutes go into building engines."""
    taken: dict[int, str] = {}
    for flag, host, port in wanted:
        check_range(flag, port, (1, 65_535), whole=True)
        if port in taken:
            raise SetupError(f"{taken[port]} and {flag} both need port {port}")
        taken[port] = flag
        try:
            socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise SetupError(f"Port {port} is in use. Stop what holds it, or choose another with {flag}") from None
            raise SetupError(f"Cannot listen on {host}, port {port} ({flag}): {error.strerror}") from None
