"""Flux's image objects as YAML text, and the files on which keyhaul is compared with Flux's controller."""

from tests.support.manifests import manifest

API = "image.toolkit.fluxcd.io/v1"
AUTHOR = {"name": "Image Bot", "email": "bot@example.invalid"}


def image_repository(name, image, namespace="flux-system", **spec):
    spec = {"image": image, "interval": "1h", **spec}
    return manifest(API, "ImageRepository", name, {"namespace": namespace}, spec=spec)


def image_policy(name, namespace="flux-system", labels=None, **spec):
    spec = {"imageRepositoryRef": {"name": name}, "policy": {"semver": {"range": ">=0"}}, **spec}
    metadata = {"namespace": namespace} | ({"labels": labels} if labels else {})
    return manifest(API, "ImagePolicy", name, metadata, spec=spec)


def image_automation(name="all", namespace="flux-system", source=None, commit=None, git=None, **spec):
    source = source or {"kind": "GitRepository", "name": "flux-system"}
    git = {"commit": {"author": AUTHOR, **(commit or {})}, **(git or {})}
    spec = {"interval": "1h", "sourceRef": source, "git": git, **spec}
    return manifest(API, "ImageUpdateAutomation", name, {"namespace": namespace}, spec=spec)


def marker(setter, namespace="flux-system"):
    return f'# {{"$imagepolicy": "{namespace}:{setter}"}}'


DIGEST = "sha256:" + "ab" * 32
OLD_DIGEST = "sha256:" + "01" * 32
LATEST = {
    "web": ("registry.invalid:5000/team/web", "1.10.0", ""),
    "short": ("nginx", "1.30", ""),
    "pinned": ("registry.invalid/pinned", "20260102", DIGEST),
    "left-out": ("registry.invalid/left-out", "9.0.0", ""),
}
"""What each policy has chosen."""

TEMPLATE = """\
Update by {{ .AutomationObject }} ({{ .AutomationObject.Name }}) for {{ .Values.cluster | upper }}
{{ range $file, $objects := .Changed.FileChanges }}
{{ $file }}: {{ len $objects }}
{{- end }}
{{ define "object" }}{{ .APIVersion }} {{ .Kind }} {{ .Namespace }}/{{ .Name }}{{ end }}
{{- range $object, $changes := .Changed.Objects }}
{{ template "object" $object }} {{ $object }}
{{- range $changes }}
  {{ .Setter }}: {{ .OldValue }} -> {{ .NewValue }}
{{- end }}
{{- end }}

{{ len .Changed.Changes }} changes
"""


def compared_objects(source=None):
    found = image_automation(
        source=source,
        commit={"messageTemplate": TEMPLATE, "messageTemplateValues": {"cluster": "prod"}},
        update={"path": "./apps"},
        policySelector={"matchExpressions": [{"key": "manual", "operator": "DoesNotExist"}]},
    )
    for name, (image, _, digest) in LATEST.items():
        labels = {"manual": "yes"} if name == "left-out" else None
        found += image_repository(name, image)
        found += image_policy(
            name, labels=labels, digestReflectionPolicy="IfNotPresent" if digest else "Never"
        )
    return found


def _object(name, *lines, kind="Sample"):
    head = f"apiVersion: example.invalid/v1\nkind: {kind}\nmetadata:\n  name: {name}\n  namespace: apps\n"
    return head + "spec:\n" + "".join(f"  {line}\n" for line in lines)


def _files(web, tag, short, pinned, digest, name, stale):
    """The same text before and after, but for the values."""
    old = "registry.invalid:5000/team/web:1.0.0"
    return {
        "apps/whole.yaml": _object(
            "whole",
            f"plain: {web} {marker('web')}",
            f'double: "{web}"    {marker("web")}',
            f"single: '{web}' #{marker('web')}",
            f'tight: {web} #{{"$imagepolicy":"flux-system:web"}}',
            f"pinned: registry.invalid/pinned:{pinned}@{digest} {marker('pinned')}",
            f"unpinned: {web}{stale and '@' + stale} {marker('web')}",
            "list:",
            f"- {web} {marker('web')}",
            f"- {old}",
        ),
        "apps/deep/parts.yml": _object(
            "parts",
            "image:",
            f"  repository: {name} {marker('pinned:name')}",
            f"  tag: {pinned if pinned == 'old' else chr(34) + pinned + chr(34)} {marker('pinned:tag')}",
            f"  digest: {digest} {marker('pinned:digest')}",
            "other:",
            f"  tag: '{short}' {marker('short:tag')}",
            f'  digest: "{stale}" {marker("short:digest")}',
        )
        + "---\n"
        + _object("second", f"tag: {tag} {marker('web:tag')}", kind="Other"),
        "apps/kustomization.yaml": "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n"
        f"images:\n- name: web\n  newTag: {tag} {marker('web:tag')}\n",
        "apps/windows.yaml": _object("windows", f"image: {web} {marker('web')}").replace("\n", "\r\n"),
        "apps/anchors.yaml": _object("anchors", f"first: &tag {tag} {marker('web:tag')}", "second: *tag"),
        "apps/untouched.yaml": _object(
            "untouched",
            f"unknown: {old} {marker('none')}",
            f"unselected: {old} {marker('left-out')}",
            f"foreign: {old} {marker('web', 'other')}",
            f"form: {old} {marker('web:tags')}",
            f"words: {old} {marker('web')} and more",
            f"# commented: {old} {marker('web')}",
            marker("web"),
            f"below: {old}",
            "text: |",
            f"  image: {old} {marker('web')}",
            f"inside: '{old} {marker('web')}'",
        ),
        "apps/notes.txt": f"image: {old} {marker('web')}\n",
        "elsewhere/outside.yaml": _object("outside", f"image: {old} {marker('web')}"),
    }


BEFORE = _files("old.invalid/web:1.0.0", "1.0.0", "1.2", "old", OLD_DIGEST, "old.invalid/pinned", OLD_DIGEST)
AFTER = _files(
    "registry.invalid:5000/team/web:1.10.0",
    "1.10.0",
    "1.30",
    "20260102",
    DIGEST,
    "registry.invalid/pinned",
    "",
)
MESSAGE = """\
Update by flux-system/all (all) for PROD

anchors.yaml: 1
deep/parts.yml: 2
kustomization.yaml: 1
whole.yaml: 1
windows.yaml: 1

example.invalid/v1 Other apps/second {{{example.invalid/v1 Other} {second apps}}}
  flux-system:web:tag: 1.0.0 -> 1.10.0
example.invalid/v1 Sample apps/anchors {{{example.invalid/v1 Sample} {anchors apps}}}
  flux-system:web:tag: 1.0.0 -> 1.10.0
example.invalid/v1 Sample apps/parts {{{example.invalid/v1 Sample} {parts apps}}}
  flux-system:pinned:name: old.invalid/pinned -> registry.invalid/pinned
  flux-system:pinned:tag: old -> 20260102
  flux-system:pinned:digest: OLD -> NEW
  flux-system:short:tag: 1.2 -> 1.30
  flux-system:short:digest: OLD -> \n\
example.invalid/v1 Sample apps/whole {{{example.invalid/v1 Sample} {whole apps}}}
  flux-system:web: old.invalid/web:1.0.0 -> registry.invalid:5000/team/web:1.10.0
  flux-system:web: old.invalid/web:1.0.0 -> registry.invalid:5000/team/web:1.10.0
  flux-system:web: old.invalid/web:1.0.0 -> registry.invalid:5000/team/web:1.10.0
  flux-system:web: old.invalid/web:1.0.0 -> registry.invalid:5000/team/web:1.10.0
  flux-system:pinned: registry.invalid/pinned:old@OLD -> registry.invalid/pinned:20260102@NEW
  flux-system:web: old.invalid/web:1.0.0@OLD -> registry.invalid:5000/team/web:1.10.0
  flux-system:web: old.invalid/web:1.0.0 -> registry.invalid:5000/team/web:1.10.0
example.invalid/v1 Sample apps/windows {{{example.invalid/v1 Sample} {windows apps}}}
  flux-system:web: old.invalid/web:1.0.0 -> registry.invalid:5000/team/web:1.10.0
kustomize.config.k8s.io/v1beta1 Kustomization / {{{kustomize.config.k8s.io/v1beta1 Kustomization} { }}}
  flux-system:web:tag: 1.0.0 -> 1.10.0

9 changes
""".replace("OLD", OLD_DIGEST).replace("NEW", DIGEST)
