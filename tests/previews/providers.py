"""Declares a provider, and stands in for GitHub's and GitLab's lists."""

import json

from keyhaul.build.lookup import Lookup
from keyhaul.dialects.operator.providers import exported_inputs
from keyhaul.masking.feed import Feed
from tests.support.manifests import manifest, secret
from tests.support.rendering import rendered
from tests.support.stand_in import Answer, StandIn

OPERATOR = "fluxcd.controlplane.io"
TOKEN = "token-that-is-never-shown"


def provider(kind, url=None, annotations=None, token=TOKEN, **spec):
    if url:
        spec["url"] = url
    if url and token:
        spec["secretRef"] = {"name": "login"}
    metadata = {"annotations": annotations} if annotations else None
    text = manifest(
        f"{OPERATOR}/v1", "ResourceSetInputProvider", "open", metadata, spec={"type": kind, **spec}
    )
    return text + (secret("login", username="ada", password=f"{token}\n") if url and token else "")


def exported(repo, text, **settings):
    result = rendered(repo.write({"provider.yaml": text}), **settings)
    [found] = [each for each in result.manifests if each.id.kind == "ResourceSetInputProvider"]
    lookup = Lookup(result.manifests, "default", result.redactor)
    return exported_inputs(result.context, lookup, found.placed("default"), found.body, found, Feed())


def pull_request(number, branch=None, labels=(), sha="a" * 40, title="A change"):
    head = {"ref": branch or f"change-{number}", "sha": sha}
    named = [{"name": each} for each in labels]
    return {"number": number, "head": head, "title": title, "user": {"login": "ada"}, "labels": named}


class Host(StandIn):
    """Pages as GitHub and GitLab document them."""

    def __init__(self, certificate=None):
        super().__init__(certificate)
        self.lists, self.page_size, self.linked = {}, 100, self.url

    def answer(self, request):
        if request.path not in self.lists:
            return Answer({"message": "Not Found"}, 404)
        items, page = self.lists[request.path], int(request.form.get("page", 1))
        size = min(int(request.form.get("per_page", 20)), self.page_size)
        has_more, headers = page * size < len(items), {}
        if request.path.startswith("/api/v4/"):
            headers = {"X-Next-Page": page + 1 if has_more else "", "X-Total": len(items)}
        elif has_more:
            headers = {"Link": f'<{self.linked}/repositories/1/x?page={page + 1}>; rel="next"'}
        return Answer(json.dumps(items[(page - 1) * size : page * size]), headers=headers)
