"""Repositories that are large in one way each. A shape gives the files for a size and a key."""

import json

from bench.trees import flux_kustomization
from tests.support.keys import SECRET_DATA
from tests.support.manifests import config_map, manifest, secret

PASSWORD = "panel-admin"


def sealed(key, text):
    return key.encrypt(text, "file.yaml", *SECRET_DATA)


def kustomization(**fields):
    return {"kustomization.yaml": json.dumps(fields, indent=1)}


def large_config_map(size, key):
    panels = {**{f"k{n}": f"panel {n}" for n in range(size)}, "user": PASSWORD}
    return {
        **kustomization(resources=["s.yaml"], configMapGenerator=[{"name": "d", "files": ["d.json"]}]),
        "s.yaml": sealed(key, secret("s", password=PASSWORD)),
        "d.json": json.dumps(panels, indent=2),
    }


def findings_in_one_object(size, key):
    return {"map.yaml": config_map("map", **{f"k{n}": n for n in range(size)})}


def findings_in_one_file(size, key):
    return {"maps.yaml": "".join(config_map(f"map-{n}", number=n) for n in range(size))}


def one_long_line(size, key):
    items = [
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": f"s{n}"}, "stringData": {f"k{n}": "x1"}}
        for n in range(size)
    ]
    return {"list.json": json.dumps({"apiVersion": "v1", "kind": "List", "items": items})}


def values_added_by_hand(size, key):
    document = json.loads(key.encrypt('{"a": "b"}', "file.json"))
    return {"values.json": json.dumps({**{f"k{n}": "clear" for n in range(size)}, **document}, indent=1)}


def quoted_settings(size, key):
    return {
        **kustomization(configMapGenerator=[{"name": "d", "envs": ["a.env"]}]),
        "a.env": "".join(f'K{n}="v"\n' for n in range(size)),
    }


def many_rules(size, key):
    rules = [{"path_regex": rf"^team-{n}/.*\.sops\.yaml$", "age": key.recipient} for n in range(size)]
    notes = {f"team-{n}/notes.txt": "text" for n in range(size)}
    return {".sops.yaml": json.dumps({"creation_rules": rules}), "map.yaml": config_map("map"), **notes}


def encrypted_documents(size, key):
    return {"maps.yaml": sealed(key, "".join(config_map(f"map-{n}", k=f"value {n}") for n in range(size)))}


def secrets_beside_clear_text(size, key):
    notes = {"annotations": {f"note-{n}": f"what setting number {n} is for" for n in range(size)}}
    return {"s.yaml": sealed(key, secret("s", notes, **{f"p{n}-token": f"x{n}y7z8w9q" for n in range(size)}))}


def secrets_and_files(size, key):
    files = {f"map-{n}.yaml": config_map(f"map-{n}", user=f"{PASSWORD} {n}") for n in range(size)}
    secrets = sealed(key, secret("s", **{f"k{n}": f"{PASSWORD} {n}" for n in range(size)}))
    return {**kustomization(resources=["s.yaml", *files], namespace="a"), "s.yaml": secrets, **files}


def units_and_stray_files(size, key):
    source = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "unused")
    files = {"kustomization.yaml": "resources: [units.yaml]\n"}
    files["units.yaml"] = source + "".join(flux_kustomization(f"a{n}", f"./apps/a{n}") for n in range(size))
    for n in range(size):
        files[f"apps/a{n}/map.yaml"] = config_map(f"map-{n}")
        files |= {f"stray/s{n}/{name}.yaml": config_map(name) for name in "abc"}
    return files


SHAPES = {
    "a large ConfigMap that holds a secret's text": (large_config_map, 5000),
    "findings in one object": (findings_in_one_object, 1000),
    "findings in one file": (findings_in_one_file, 300),
    "findings on one long line": (one_long_line, 500),
    "values added by hand to one JSON file": (values_added_by_hand, 2000),
    "quoted values in an env file": (quoted_settings, 1000),
    "rules of .sops.yaml, and files": (many_rules, 400),
    "documents in one encrypted file": (encrypted_documents, 150),
    "secrets and clear text in one file": (secrets_beside_clear_text, 1000),
    "secrets, and files that repeat them": (secrets_and_files, 100),
    "units, and files that nothing includes": (units_and_stray_files, 100),
}
