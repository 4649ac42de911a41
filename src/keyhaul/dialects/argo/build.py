"""What the sources of one Application share while they are rendered."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from keyhaul.dialects.argo.repositories import Repositories
from keyhaul.dialects.argo.spec import Source
from keyhaul.model import Manifest
from keyhaul.render.context import Context
from keyhaul.render.tracing import Trace
from keyhaul.yamlio.objects import leaves, scalar_text

_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|([-*#$@!?0-9]|\w+))", re.ASCII)


def trace_of(context: Context, manifest: Manifest) -> Trace:
    """Values, patches and lists of elements are whole files in one string. An error may quote any part."""
    trace = Trace()
    trace.add_manifest(manifest)
    texts = [
        scalar_text(value)
        for path, value in leaves(manifest.body.get("spec"), ("spec",))
        if manifest.is_secret(path, value)
    ]
    trace.add_texts(texts, context.files.redactor)
    return trace


@dataclass(frozen=True, repr=False)
class Build:
    manifest: Manifest
    namespace: str
    project: str
    refs: Mapping[str, Source]
    repositories: Repositories
    trace: Trace
    not_honoured: list[str]
    remarks: list[str] = field(default_factory=list)

    def expand(self, context: Context, source: Source, text: str) -> str:
        """Argo CD's build environment. An unknown variable is empty, and `$$` is `$`."""
        revision = (
            source.target_revision if source.is_archive else context.files.snapshot.origin.revision or ""
        )
        if not revision and "ARGOCD_APP_REVISION" in text:
            self.remarks.append("$ARGOCD_APP_REVISION is empty, because a folder is read and not a commit")
        variables = {
            "$": "$",
            "ARGOCD_APP_NAME": self.manifest.id.name,
            "ARGOCD_APP_NAMESPACE": self.namespace,
            "ARGOCD_APP_PROJECT_NAME": self.project,
            "ARGOCD_APP_REVISION": revision,
            "ARGOCD_APP_REVISION_SHORT": revision[:7],
            "ARGOCD_APP_REVISION_SHORT_8": revision[:8],
            "ARGOCD_APP_SOURCE_REPO_URL": source.repo_url,
            "ARGOCD_APP_SOURCE_PATH": source.path,
            "ARGOCD_APP_SOURCE_TARGET_REVISION": source.target_revision,
        }
        expanded = _VARIABLE.sub(lambda match: variables.get(match[1] or match[2], ""), text)
        if expanded != text and self.trace.is_secret((), text):
            self.trace.add_texts([expanded], context.files.redactor)
        return expanded
