"""Flux objects as YAML text, and `flux build` as the reference."""

from keyhaul.yamlio.objects import load_yaml
from tests.support.manifests import manifest
from tests.support.tools import call

FLUX_SYSTEM = {"namespace": "flux-system"}


def kustomization(name, path, metadata=None, namespace="flux-system", **spec):
    """Of the synced repository."""
    source = {"kind": "GitRepository", "name": "flux-system"}
    spec = {"interval": "10m", "path": path, "prune": True, "sourceRef": source, **spec}
    metadata = ({"namespace": namespace} if namespace else {}) | (metadata or {})
    return manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, metadata, spec=spec)


def flux_build(repo, text):
    """All that lies below one Kustomization, less Flux's owner labels."""
    (root,) = load_yaml(text.encode())
    (file := repo.path.parent / "root.yaml").write_text(text)
    output = call(
        *("flux", "build", "kustomization", root["metadata"]["name"], "--path", root["spec"]["path"]),
        *("--kustomization-file", file, "--dry-run", "--recursive"),
        *("--local-sources", "GitRepository/flux-system/flux-system=./"),
        cwd=repo.path,
    )
    bodies = load_yaml(output)
    for metadata in (body["metadata"] for body in bodies):
        for owner in ("name", "namespace"):
            del metadata["labels"][f"kustomize.toolkit.fluxcd.io/{owner}"]
        if not metadata["labels"]:
            del metadata["labels"]
    return bodies
