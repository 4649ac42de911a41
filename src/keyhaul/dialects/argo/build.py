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
        variables = self._variables(context, source, text)
        if not variables["ARGOCD_APP_REVISION"] and "ARGOCD_APP_REVISION" in text:
            self.remarks.append("$ARGOCD_APP_REVISION is empty, because a folder is read and not a commit")
        variables["$"] = "$"
        return _VARIABLE.sub(lambda match: variables.get(match[1] or match[2], ""), text)

    def expand_known(self, context: Context, source: Source, text: str) -> str:
        """Leaves every other `$` as it is."""
        variables = self._variables(context, source, text)
        return _VARIABLE.sub(lambda match: variables.get(match[1] or match[2], match[0]), text)

    def _variables(self, context: Context, source: Source, text: str) -> dict[str, str]:
        revision = source.target_revision if source.is_archive else ""
        if not source.is_archive and "ARGOCD_APP_REVISION" in text:  # every commit then changes the build
            revision = context.files.snapshot.origin.revision or ""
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
