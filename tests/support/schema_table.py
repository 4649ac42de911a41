"""Derives the table of built-in kinds from the real API server: `python -m tests.support.schema_table`.

OpenAPI calls fields required that the server fills in or can do without, and lists enums that it does not
enforce. So each such claim is tried in a dry run, and kept only if the server refuses the field.
"""

import json
import re
from collections import deque
from contextlib import closing

from keyhaul.kube.sandbox import sandbox
from keyhaul.review.check.renders.schemas.built_in import TABLE
from tests.support.cluster import connection_to

_SPECIAL = {"Quantity": "quantity", "IntOrString": "int-or-string", "Time": "string", "MicroTime": "string"}
_POD = ("v1", "Pod")  # admission refuses it before it is validated, so its parts are tried in a PodTemplate
_BUILT_IN = "kube-aggregator.kubernetes.io/automanaged%3Donstart"  # other tests add CRDs to the same server


def ask(connection, box, path, body=None):
    headers = {"Authorization": f"Bearer {box.token}", "Content-Type": "application/json"}
    connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
    return json.load(connection.getresponse())


def table_text(box):
    with closing(connection_to(box)) as connection:
        table = _Deriving(lambda path, body=None: ask(connection, box, path, body)).table()
    parts = (
        f'"{part}": {{\n'
        + ",\n".join(f'"{name}": {json.dumps(each, sort_keys=True)}' for name, each in sorted(rows.items()))
        + "\n}"
        for part, rows in table.items()
    )
    return "{\n" + ",\n".join(parts) + "\n}\n"


def _short(name):
    return ".".join(name.rpartition("/")[2].split(".")[-3:])


def _inner(spec):
    return re.sub(r"^(\[]|\{})+", "", spec)


class _Deriving:
    def __init__(self, request):
        self._request, self._schemas, self._urls = request, {}, {}
        services = request(f"/apis/apiregistration.k8s.io/v1/apiservices?labelSelector={_BUILT_IN}")["items"]
        for spec in (each["spec"] for each in services):
            self._read(f"{spec.get('group', '')}/{spec['version']}".lstrip("/"))
        self._read("apiregistration.k8s.io/v1")

    def _read(self, api_version):
        root = f"/{'apis' if '/' in api_version else 'api'}/{api_version}"
        schemas = self._request(f"/openapi/v3{root}")["components"]["schemas"]
        self._schemas |= {_short(name): each for name, each in schemas.items()}
        for each in self._request(root)["resources"]:
            if "/" not in each["name"] and "patch" in each["verbs"]:
                scope = "/namespaces/default" if each["namespaced"] else ""
                self._urls[api_version, each["kind"]] = f"{root}{scope}/{each['name']}?dryRun=All"

    def table(self):
        names = {
            (f"{kind['group']}/{kind['version']}".lstrip("/"), kind["kind"]): name
            for name, schema in self._schemas.items()
            for kind in schema.get("x-kubernetes-group-version-kind", ())
        }
        # Breadth first, so that each type is tried where the least can be wrong around it.
        waiting, types = deque((names[kind], kind, ()) for kind in sorted(self._urls) if kind != _POD), {}
        while waiting or names[_POD] not in types:
            name, kind, path = waiting.popleft() if waiting else (names[_POD], _POD, ())
            if name in types or name not in self._schemas:
                continue
            fields = {key: self._spec(each) for key, each in self._schemas[name]["properties"].items()}
            if not path and "status" in fields:
                fields["status"] = "any"
            types[name] = self._with_rules(self._schemas[name], fields, kind, path)
            for key, spec in sorted(fields.items()):
                steps = [0 if each == "[]" else "a" for each in re.findall(r"\[]|\{}", spec)]
                waiting.append((_inner(spec), kind, (*path, key, *steps)))
        return {"kinds": {" ".join(kind): names[kind] for kind in self._urls}, "types": types}

    def _spec(self, schema):
        if reference := schema.get("allOf", [schema])[0].get("$ref"):
            name = _short(reference)
            has_fields = "properties" in self._schemas[name]
            return name if has_fields else _SPECIAL.get(name.rpartition(".")[2], "any")
        if "items" in schema:
            return "[]" + self._spec(schema["items"])
        if "additionalProperties" in schema:
            return "{}" + self._spec(schema["additionalProperties"])
        return schema["type"]

    def _with_rules(self, schema, fields, kind, path):
        enums = {
            key: values
            for key, each in schema["properties"].items()
            if (values := each.get("items", each).get("enum"))
        }
        marked = dict(fields)
        for key, values in enums.items():
            bad = ["Bogus"] if fields[key].startswith("[]") else "Bogus"
            if words := self._refusals(kind, path, {key: bad}).get(key):
                named = re.findall(r'"([^"]+)"', words.partition("supported values:")[2])
                marked[key] += "=" + "|".join(sorted({*values, *named} - {""}))
        refused = self._refusals(kind, path, {}) if schema.get("required") else {}
        required = refused.keys() & schema.get("required", ())
        return {key + "!" * (key in required): spec for key, spec in marked.items()}

    def _refusals(self, kind, path, value):
        """By field, what the server says against an object that holds only this value."""
        for step in reversed(path):
            value = [value] if step == 0 else {step: value}
        body = {"apiVersion": kind[0], "kind": kind[1], **value}
        body["metadata"] = {"name": "probe", **body.get("metadata", {})}
        prefix = "".join("[0]" if step == 0 else f".{step}" for step in path) + "."
        found = {}
        for cause in self._request(self._urls[kind], body).get("details", {}).get("causes", ()):
            if match := re.match(re.escape(prefix) + r"(\w+)", "." + cause.get("field", "")):
                found[match[1]] = found.get(match[1], "") + cause["message"]
        return found


if __name__ == "__main__":
    with sandbox([]) as server:
        TABLE.write_text(table_text(server))
