"""helm learns the same from the shortened OpenAPI documents as from the server's."""

import asyncio
import json

from keyhaul.kube.client import connect
from keyhaul.kube.config import load_config
from keyhaul.kube.gateway import Relayed
from keyhaul.model import SECRET, ObjectId
from keyhaul.programs.threads import in_thread
from keyhaul.releases.openapi import answer_openapi
from keyhaul.releases.session import helm_session
from tests.support.helm import chart_of
from tests.support.manifests import workload


def patch_parameters(document):
    patches = (each["patch"] for each in document["paths"].values() if "patch" in each)
    return [
        (
            each.get("x-kubernetes-group-version-kind"),
            [(it["name"], it["in"]) for it in each.get("parameters", ())],
        )
        for each in patches
    ]


def test_every_patch_keeps_its_parameters(cluster):
    url = cluster.request("GET", "/openapi/v3")["paths"]["api/v1"]["serverRelativeURL"]
    path, _, digest = url.partition("?hash=")

    async def answer(path):
        async with connect(load_config(cluster.kubeconfig)) as client:
            return await answer_openapi(client, Relayed("GET", path, {"hash": digest}, b"", ""))

    whole, short = cluster.request("GET", url), asyncio.run(answer(path)).body
    assert ("fieldValidation", "query") in patch_parameters(short)[0][1]
    assert patch_parameters(short) == patch_parameters(whole)
    assert len(json.dumps(short)) < len(json.dumps(whole)) / 20
    assert asyncio.run(answer("/openapi/v3/apis/absent.example/v1")) is None


def test_helm_finds_that_the_server_validates(cluster, repo, either_helm):
    chart, asked = repo.write(chart_of("app", workload("web"))).path / "charts/app", set()

    async def note(request):
        asked.add(request.path)

    async def install():
        async with (
            connect(load_config(cluster.kubeconfig)) as client,
            helm_session(client, ObjectId(*SECRET, cluster.name, "app"), cluster.name, note) as helm,
        ):
            await in_thread(lambda: helm.call(["install", "app", str(chart)], 60))

    asyncio.run(install())
    assert cluster.names("deployments") == ["web"]
    documents = {each for each in asked if each.startswith("/openapi/")}
    assert documents == {"/openapi/v3", "/openapi/v3/api/v1", "/openapi/v3/apis/apps/v1"}  # and not v2
