"""The ApplicationSets that both keyhaul and the real controller are given, and a stand-in for Git hosts."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

import yaml

from keyhaul.dialects.argo.spec import merge_patch
from keyhaul.yamlio.objects import leaves
from tests.support.argo import HERE
from tests.support.manifests import manifest

_FOLDER = Path(__file__).parents[1] / "dialects"
SURROUNDINGS, CASES = yaml.safe_load_all((_FOLDER / "application_sets.yaml").read_text())
RECORDED = _FOLDER / "application_sets.json"
_SPEC = {"project": "default", "destination": HERE, "source": {"repoURL": "$URL", "path": "app"}}
_USUAL = {"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}, "spec": _SPEC}


def set_of(name, url, api):
    """A case is a spec. Its `name`, `shows` and `template` change the usual template."""
    spec = dict(CASES[name])
    metadata = {"name": f"{name}-{spec.pop('name', 'x')}", "annotations": spec.pop("shows", None)}
    template = merge_patch(merge_patch({"spec": _SPEC}, {"metadata": metadata}), spec.get("template", {}))
    if "values" in spec:
        template["spec"] = merge_patch(template["spec"], {"source": {"helm": {}}})
        template["spec"]["source"]["helm"]["valuesObject"] = spec.pop("values")
    spec = json.dumps(spec | {"template": template}).replace("$URL", url).replace("$API", api)
    where = {"namespace": "argocd"}
    return manifest("argoproj.io/v1alpha1", "ApplicationSet", name, where, spec=json.loads(spec))


def summary(name, applications, url):
    """By the end of each one's name, all in which it differs from the usual template."""
    usual, found = dict(leaves(_USUAL)), {}
    for body in json.loads(json.dumps(applications).replace(url, "$URL")):
        metadata = {
            part: body["metadata"].get(part) or {} for part in ("labels", "annotations", "finalizers")
        }
        own = dict(leaves({"metadata": metadata, "spec": body["spec"]}))
        changed = dict.fromkeys(usual, "(absent)") | own
        found[body["metadata"]["name"].removeprefix(f"{name}-")] = {
            ".".join(map(str, path)).removeprefix("metadata.annotations."): value
            for path, value in changed.items()
            if usual.get(path, ...) != value
        }
    return found


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, query = self.path.partition("?")
        asked = {key: each[0] for key, each in parse_qs(query).items()}
        self.server.logins.append((path, self.headers["Authorization"]))
        page = asked.get("page", asked.get("start", "1"))
        names = [f"{path}?ref={asked.get('ref')}", path + ("" if page in ("0", "1") else f"#{page}")]
        answer = next((self.server.answers[each] for each in names if each in self.server.answers), 404)
        status, body = (answer, {"message": "no"}) if isinstance(answer, int) else (200, answer)
        content = json.dumps(body).replace("$API", self.server.url).encode()
        self.send_response(status)
        if f"{path}#{int(page) + 1}" in self.server.answers:
            self.send_header("Link", f'<{self.server.url}{path}?page={int(page) + 1}>; rel="next"')
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def git_host():
    """Its `answers` are by path, with #2 for a second page. A number is a status."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.logins = f"http://127.0.0.1:{server.server_port}", []
        server.answers = dict(SURROUNDINGS["answers"])
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
