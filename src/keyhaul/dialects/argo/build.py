"""What the sources of one Application share while they are rendered."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from keyhaul.build.context import Context
from keyhaul.dialects.argo.repositories import Repositories
from keyhaul.dialects.argo.spec import Source
from keyhaul.masking.feed import Feed
from keyhaul.model import Manifest

_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|([-*#$@!?0-9]|\w+))", re.ASCII)

FedSource = Callable[[Feed], Source]
"""A source as a program is to get it: truly, or with decoys. Only the true one says where its files are."""


@dataclass(frozen=True, repr=False)
class ApplicationBuild:
    manifest: Manifest
    namespace: str
    project: str
    refs: Mapping[str, Source]
    repositories: Repositories
    not_honoured: list[str]
    remarks: list[str] = field(default_factory=list)
    plain_sources: set[str] = field(default_factory=set)
    """Directories of the synced repository. A project confines no key and no lookup of theirs."""

    def expand(self, context: Context, source: Source, text: str) -> str:
        """Argo CD's build environment. An unknown variable is empty, and `$$` is `$`."""
        variables = self.variables(context, source, with_revision="ARGOCD_APP_REVISION" in text)
        if not variables["ARGOCD_APP_REVISION"] and "ARGOCD_APP_REVISION" in text:
            self.remarks.append("$ARGOCD_APP_REVISION is empty, because a folder is read and not a commit")
        return substituted(text, variables, keeps_others=False)

    def expand_known(self, context: Context, source: Source, text: str) -> str:
        """Leaves every other `$` as it is."""
        variables = self.variables(context, source, with_revision="ARGOCD_APP_REVISION" in text)
        return substituted(text, variables, keeps_others=True)

    def expand_value(self, context: Context, source: Source, text: str, *, is_secret: bool) -> str:
        """A password keeps its `$`, where Argo CD would drop the letters after it."""
        return (self.expand_known if is_secret else self.expand)(context, source, text)

    def variables(self, context: Context, source: Source, *, with_revision: bool) -> dict[str, str]:
        """With the revision, every commit changes the build."""
        revision = source.target_revision if source.is_archive else ""
        if with_revision:
            origin = context.files.snapshot.origin
            if not source.is_archive or origin.location == source.repo_url.rstrip("/"):
                revision = origin.revision or ""
        return {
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


def substituted(text: str, variables: Mapping[str, str], *, keeps_others: bool) -> str:
    known = variables if keeps_others else {**variables, "$": "$"}
    return _VARIABLE.sub(lambda match: known.get(match[1] or match[2], match[0] * keeps_others), text)
