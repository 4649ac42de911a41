"""Holds a Git source to the signatures that its project demands."""

from keyhaul.build.context import Context
from keyhaul.build.place import Place
from keyhaul.build.sources.signed import Signed, TrustedKeys, cannot_verify, require_signed
from keyhaul.dialects.argo.installation import GPG_KEYS, config_of, namespace_of
from keyhaul.dialects.argo.project import Gpg
from keyhaul.source.revision import WantedRevision


def verify(context: Context, root: Place, revision: WantedRevision, demand: Gpg, project: str) -> None:
    by = f"the project {project}"
    if keys := config_of(context, GPG_KEYS):
        trusted = TrustedKeys.of_pgp((key.encode() for _, key in sorted(keys.items())), demand.keys)
        require_signed(context, root, trusted, Signed(demand.mode), revision, by)
    else:
        reason = f"no key is in ConfigMap/{namespace_of(context)}/{GPG_KEYS}"
        cannot_verify(context, by, reason, "declare the signers' public keys there")
