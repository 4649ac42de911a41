"""Counts requests as the API server received them."""

import json
import os
from collections import Counter
from contextlib import contextmanager

_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "Metadata", "users": ["admin"]}],  # so not those that the server sends to itself
}


class AuditLog:
    def __init__(self, folder):
        (policy := folder / "audit.json").write_text(json.dumps(_POLICY))
        self._file = folder / "audit.log"
        self.server_options = [
            f"--audit-policy-file={policy}",
            f"--audit-log-path={self._file}",
            "--audit-log-maxsize=10000",
        ]

    @contextmanager
    def requests(self):
        """By verb and resource, once the block has ended. A watch counts when it is opened."""
        seen = Counter()
        with self._file.open() as log:
            log.seek(0, os.SEEK_END)
            yield seen
            for event in (json.loads(line) for line in log if line.endswith("\n")):
                seen[event["verb"], event.get("objectRef", {}).get("resource", event["requestURI"])] += 1
