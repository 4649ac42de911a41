"""The rules for string fields, against the API server's own schema.

`python -m tests.render.test_substitution_fields` derives them again.
"""

import json
import textwrap
from contextlib import closing

from keyhaul.build.substitution.fields import BUILT_IN_RULES, must_be_string
from keyhaul.kube.sandbox import sandbox
from tests.support.cluster import connection_to


def built_in_fields(box):
    """Whether each field is a string, by group and by path from the kind."""

    def get(path):
        with closing(connection_to(box)) as connection:
            connection.request("GET", path, headers={"Authorization": f"Bearer {box.token}"})
            return json.load(connection.getresponse())

    def walk(schema, path, seen):
        if reference := schema.get("allOf", [schema])[0].get("$ref"):
            if reference not in seen:
                yield from walk(schemas[reference.rpartition("/")[2]], path, {*seen, reference})
            return
        yield path, schema.get("type") == "string"
        if path[-1] == "*":
            return
        children = {"[]": schema.get("items"), "*": schema.get("additionalProperties")}
        for step, child in (children | schema.get("properties", {})).items():
            if child and (step, len(path)) != ("status", 1):
                yield from walk(child, (*path, step), seen)

    schemas = {}
    for name, entry in get("/openapi/v3")["paths"].items():
        if name == "api/v1" or (
            name.startswith("apis/") and name.count("/") == 2 and not is_custom(get, name)
        ):
            schemas |= get(entry["serverRelativeURL"])["components"]["schemas"]
    return {
        (kind["group"], path): is_string
        for schema in schemas.values()
        if "metadata" in schema.get("properties", {})
        for kind in schema.get("x-kubernetes-group-version-kind", [])[:1]
        if not kind["kind"].endswith(("List", "Review", "Status", "TokenRequest"))
        for path, is_string in walk(schema, (kind["kind"],), set())
    }


def is_custom(get, name):
    """Other tests add CRDs to the same server."""
    _, group, version = name.split("/")
    service = get(f"/apis/apiregistration.k8s.io/v1/apiservices/{version}.{group}")
    return service["metadata"].get("labels", {}).get("kube-aggregator.kubernetes.io/automanaged") != "onstart"


def shortest_rules(fields):
    def endings(path):
        return [path[start:] for start in reversed(range(len(path)))]

    others = {("[]",), ("*",)}
    for (_, path), is_string in fields.items():
        if not is_string:
            others.update(endings(path), endings((*path[:-1], "*")) if path[-1] != "[]" else ())
    strings = [path for (_, path), is_string in fields.items() if is_string]
    return sorted({".".join(next(end for end in endings(path) if end not in others)) for path in strings})


def test_the_rules_agree_with_the_api_server_on_every_field(api_server):
    fields = built_in_fields(api_server)
    concrete = {"[]": 0, "*": "some-key"}
    wrong = [
        path
        for (group, path), is_string in fields.items()
        if path[1:]
        and must_be_string(group, path[0], tuple(concrete.get(step, step) for step in path[1:])) != is_string
    ]
    assert len(fields) > 5000
    assert wrong == []


if __name__ == "__main__":
    with sandbox([]) as box:
        rules = " ".join(shortest_rules(built_in_fields(box)))
    BUILT_IN_RULES.write_text(textwrap.fill(rules, 110, break_on_hyphens=False) + "\n")
