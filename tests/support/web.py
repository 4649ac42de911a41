"""A folder served over HTTP on loopback."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.repository import Repository


class Web(ThreadingHTTPServer):
    """/to/ADDRESS redirects. If `login` is set, each request needs that Authorization header."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), partial(_Handler, directory=folder))
        self.files = Repository(folder)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.login = None
        self.asked = []
        self.refusals = []
        """The status and Retry-After of the next answers."""
        self.authorizations = set()


class _Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.server.authorizations.add(self.headers["Authorization"])
        if self.server.refusals:
            status, pause = self.server.refusals.pop(0)
            self.send_response(status)
            self.send_header("Retry-After", pause)
            return self.end_headers()
        if self.server.login not in (None, self.headers["Authorization"]):
            return self.send_error(401)
        if not self.path.startswith("/to/"):
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", self.path.removeprefix("/to/"))
        return self.end_headers()

    def log_message(self, *_):
        pass
