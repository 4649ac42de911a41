"""The Flux Operator's objects as YAML text, and what they render."""

from keyhaul.yamlio.objects import dump_yaml, load_yaml
from tests.support.rendering import bodies, followed

OPERATOR = "fluxcd.controlplane.io"


def _object(kind, name, metadata, spec):
    metadata = {"name": name, **(metadata or {})}
    return dump_yaml([{"apiVersion": f"{OPERATOR}/v1", "kind": kind, "metadata": metadata, "spec": spec}])


def resource_set(name, text="", metadata=None, **spec):
    """`text` has its resources."""
    listed = {"resources": load_yaml(text.encode())} if text else {}
    return _object("ResourceSet", name, metadata, listed | spec)


def static_provider(name, metadata=None, **values):
    return _object("ResourceSetInputProvider", name, metadata, {"type": "Static", "defaultValues": values})


def marked(**annotations):
    return {"annotations": {f"{OPERATOR}/{name}": value for name, value in annotations.items()}}


def tree(repo, *objects, key=None, **folders):
    files = {f"{folder}/a.yaml": text for folder, text in folders.items()}
    return followed(repo.write({"root/a.yaml": "".join(objects), **files}), "root", key=key)


def unit(result, name="set"):
    return next(each for each in result.units if each.id and each.id.name == name)


def made(result, name="set"):
    assert bodies(result)
    return {each.id.name: each for each in unit(result, name).manifests}


def said(result):
    return "\n".join(f"{each} {each.details} {each.hint}" for each in result.errors)
