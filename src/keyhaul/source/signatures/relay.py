"""A registry on loopback, from which cosign reads the signatures of one repository.

keyhaul fetches what cosign asks for, as it fetches the artifact. So cosign has no credential, follows no
redirect, and need not tell an outage from a missing signature.
"""

import hmac
import json
import re
import secrets
import selectors
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from keyhaul.errors import KeyhaulError, SourceError, as_reportable
from keyhaul.source.download import Download, basic

Get = Callable[[str, str], Download]
"""Takes a path below the repository, and the media types to accept."""

REPOSITORY = "artifact"
_PATH = re.compile(
    rf"/v2/{REPOSITORY}/((?:manifests|blobs|referrers)/sha256[:-][0-9a-f]{{64}}(?:\.sig)?)(?:\?.*)?"
)


class Relay(ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, get: Get) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_address[1]}"
        self.login = basic("cosign", secrets.token_hex())
        """An Authorization header. Other users of this machine must not read a private registry."""
        self.failures: list[KeyhaulError] = []
        self._get = get

    def fetch(self, path: str, accept: str) -> Download | None:
        """None if the registry does not have it, or has failed."""
        try:
            answer = self._get(path, accept)
            # A registry without the referrers API refuses it in many ways. cosign then tries a tag.
            lacks_api = path.startswith("referrers/") and not answer.is_passing_failure
            if answer.status == 404 or (lacks_api and answer.status != 200):
                return None
            content = answer.content()
            if path.startswith("manifests/"):
                json.loads(content, object_pairs_hook=_refuse_addresses)
        except (ValueError, RecursionError):
            self.failures.append(SourceError("the manifest of a signature is not JSON"))
        except Exception as error:
            self.failures.append(as_reportable(error))
        else:
            return answer
        return None

    def handle_error(self, request: Any, client_address: Any) -> None:
        """cosign has hung up, or was stopped."""


def _refuse_addresses(fields: list[tuple[str, Any]]) -> None:
    if any(name.casefold() == "urls" and value for name, value in fields):
        raise SourceError("the manifest of a signature names a layer outside the registry")


class _Handler(BaseHTTPRequestHandler):
    server: Relay
    timeout = 60

    def do_GET(self) -> None:
        given = self.headers.get("Authorization", "").encode(errors="replace")
        if not hmac.compare_digest(given, self.server.login.encode()):
            self._answer(401, {"WWW-Authenticate": 'Basic realm="keyhaul"'})
        elif (wanted := _PATH.fullmatch(self.path)) and (
            found := self.server.fetch(wanted[1], self.headers.get("Accept", "*/*"))
        ):
            self._answer(200, {"Content-Type": found.headers.get("content-type", "")}, found.body)
        else:
            self._answer(404, {})

    def _answer(self, status: int, headers: dict[str, str], body: bytes = b"") -> None:
        self.send_response(status)
        for name, value in (*headers.items(), ("Content-Length", str(len(body)))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def relaying(get: Get) -> Iterator[Relay]:
    ours, theirs = socket.socketpair()

    def serve(relay: Relay) -> None:
        """`serve_forever` would notice the end only at its next poll."""
        with selectors.DefaultSelector() as selector:
            selector.register(relay, selectors.EVENT_READ)
            selector.register(theirs, selectors.EVENT_READ)
            while all(ready.fileobj is relay for ready, _ in selector.select()):
                with suppress(OSError):
                    relay.handle_request()

    with ours, theirs, Relay(get) as relay:
        relay.timeout = 0
        (thread := threading.Thread(target=serve, args=(relay,), daemon=True)).start()
        try:
            yield relay
        finally:
            ours.close()
            thread.join()
