"""Serves one run's site to this machine's browser, and to nothing else."""

import mimetypes
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from rayflow.errors import InputError, RayflowError
from rayflow.report.site import Site

_HEADERS = {
    "Content-Security-Policy": "default-src 'self' data:; style-src 'self' 'unsafe-inline'",
    # Any web page may load a script from any address, unless that address forbids it.
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
_TYPES = mimetypes.MimeTypes()  # Python's own table; a system's may call a script plain text


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, site: Site, port: int = 0) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"--port {port}: {error.strerror}.") from None
        self.site, self.url = site, f"http://127.0.0.1:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: Server

    def do_GET(self) -> None:
        # Another site's name can be made to resolve to this machine. A forwarded port may differ.
        if self.headers.get("Host", "").rsplit(":", 1)[0] not in ("127.0.0.1", "localhost"):
            return self.send_error(HTTPStatus.FORBIDDEN)
        try:
            path = urlsplit(self.path).path.removeprefix("/") or "index.html"
            body = self.server.site.get(path)
        except (LookupError, ValueError):
            return self.send_error(HTTPStatus.NOT_FOUND)
        except (RayflowError, OSError) as error:
            return self.send_error(HTTPStatus.BAD_GATEWAY, explain=str(error))
        kind = _TYPES.guess_type(path)[0] or "text/plain"
        with suppress(ConnectionError):  # the browser has moved on
            self.send_response(HTTPStatus.OK)
            for name, value in (
                _HEADERS | {"Content-Type": kind, "Content-Length": len(body)}
            ).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)
        return None

    def log_message(self, format: str, *arguments: object) -> None:
        pass
