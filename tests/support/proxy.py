"""A reverse proxy that serves a gateway under /tts, and can answer in its place."""

import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import Request

from f5serve.client.http import direct
from tests.support.programs import program, run


def raw_reply(status, body="", *headers):
    lines = [f"HTTP/1.0 {status} Scripted", *headers, f"Content-Length: {len(body.encode())}", "", body]
    return "\r\n".join(lines).encode()


def self_signed(folder):
    """One file with a certificate for 127.0.0.1 and its key."""
    pem = folder / "proxy.pem"
    names = ["-subj", "/CN=proxy", "-addext", "subjectAltName=IP:127.0.0.1"]
    curve = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
    run(program("openssl"), "req", "-x509", "-nodes", *curve, *names, "-keyout", pem, "-out", pem)
    return pem


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.seen.append((self.path, body))
        with suppress(OSError):
            self.wfile.write(self.server.script.pop(0) if self.server.script else self._forward(body))

    do_POST = do_GET

    def _forward(self, body):
        if not self.path.startswith("/tts/"):
            return raw_reply(404, "<h1>Not Found</h1>")
        url = self.server.gateway + self.path.removeprefix("/tts")
        try:
            reply = direct.open(Request(url, body or None, dict(self.headers)))
        except HTTPError as error:
            reply = error
        with reply:
            kept = "".join(f"{name}: {value}\r\n" for name, value in reply.headers.items() if name.startswith("x-"))
            return f"HTTP/1.0 {reply.status} Forwarded\r\n{kept}\r\n".encode() + reply.read()

    def log_message(self, *_):
        pass


@contextmanager
def running_proxy(gateway, pem=None):
    """It has `url`, the paths and bodies that it has `seen`, and a `script` of the bytes of its next replies."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as proxy:
        if pem:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(pem)
            proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
        proxy.gateway, proxy.script, proxy.seen = gateway, [], []
        proxy.url = f"{'https' if pem else 'http'}://127.0.0.1:{proxy.server_port}/tts"
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
