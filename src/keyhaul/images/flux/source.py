"""The repository that an automation writes to, and the login and keys that it has there."""

from contextlib import suppress
from dataclasses import dataclass

from keyhaul.build.context import Context
from keyhaul.build.lockdown import Standing
from keyhaul.build.problems import MissingObjectError
from keyhaul.build.redaction import redacting
from keyhaul.build.sources.flux import BOOTSTRAP
from keyhaul.build.sources.git import is_being_synced, is_synced_repository
from keyhaul.build.sources.keys import with_keys_of
from keyhaul.build.sources.local import local_by_name, local_by_url
from keyhaul.build.sources.logins import git_login
from keyhaul.build.sources.own_artifact import MAKES_THE_SYNCED, made_source
from keyhaul.build.sources.spec import SourceObject, SourceReference
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.dialects.kinds import KUSTOMIZATION
from keyhaul.errors import InputError, KeyhaulError, RejectedError, SourceError
from keyhaul.images.flux.objects import ImageObject
from keyhaul.images.flux.spec import AutomationSpec
from keyhaul.images.target import Target
from keyhaul.model import SECRET, ObjectId, dig
from keyhaul.secrets.keys.withheld import Withholding
from keyhaul.source.login import Login
from keyhaul.source.refs import BRANCHES
from keyhaul.source.url import GitUrl
from keyhaul.tree.standing import source_of

_SOURCE_REF = ("spec", "sourceRef")
_SIGNING_ENTRIES = {"gpg": ("git.asc", "passphrase"), "ssh": ("identity", "password")}


@dataclass(repr=False)
class Source:
    automation: ImageObject
    spec: AutomationSpec
    id: ObjectId
    declared: SourceObject | None
    """None for the bootstrap's, which need not be declared."""
    is_synced: bool
    """It is the synced repository, at whatever branch."""
    is_bootstrap: bool
    """Flux's installer made it, so the agent's own source takes its place."""

    @classmethod
    def of(cls, automation: ImageObject, spec: AutomationSpec) -> "Source":
        """It reads no Secret."""
        reference, context, lookup = spec.source_ref, automation.context, automation.lookup
        own = ObjectId(
            SOURCE_GROUP, reference.kind, reference.namespace or automation.id.namespace, reference.name
        )
        automation.check_stays_home(own, _SOURCE_REF)
        written = lookup.rendered.get(own) or made_source(context.root, own)
        is_bootstrap = own[1:] == BOOTSTRAP or bool(written and written.unsent == MAKES_THE_SYNCED)
        if (body := written.body if written else None if is_bootstrap else lookup.find(own)) is None:
            if not is_bootstrap:
                raise lookup.missing(own)
            return cls(automation, spec, own, None, is_synced=True, is_bootstrap=True)
        with redacting(written, context.files.redactor):
            declared = SourceObject.read(body, own.namespace)
            is_synced = is_bootstrap or is_synced_repository(context, declared.spec.url)
        return cls(automation, spec, own, declared, is_synced, is_bootstrap)

    @property
    def tenant(self) -> str:
        """The namespace of a tenant that has a say over where the commits go."""
        automation = self.automation
        if automation.is_tenants:
            return automation.author.repository_of or automation.id.namespace
        return automation.context.tenants_objects.get(self.id, "")

    @property
    def _ref(self) -> SourceReference:
        if checkout := self.spec.git.checkout:
            return checkout.ref
        return self.declared.spec.ref if self.declared else SourceReference()

    @property
    def branch(self) -> str:
        """The one that is read. Empty for the synced one."""
        if self.is_bootstrap and not self.spec.git.checkout and self._ref.branch:
            return ""  # an agent that tries out another branch must not push to the declared one
        if self._ref == SourceReference():
            if self.is_synced and (self.spec.git.push.branch or not self.declared):
                return ""
            if not self.spec.git.push.branch:
                raise InputError(
                    f"neither it nor {self.id} names a branch",
                    key_path=("spec", "git"),
                    hint="set checkout.ref.branch",
                )
        if not (name := self._ref.revision.name).startswith(BRANCHES) or self._ref.revision.versions:
            raise InputError(
                "it would check out a tag or a commit, and keyhaul updates only branches",
                key_path=("spec", "git", "checkout"),
                hint="set checkout.ref.branch, and no other field of that ref",
            )
        return name.removeprefix(BRANCHES)

    @property
    def is_at_hand(self) -> bool:
        """Whether the files being rendered are those that it updates."""
        context, declared = self.automation.context.root, self.declared
        if not self.is_synced or local_by_name(context, self.id):
            return False
        if declared is None or (self._ref == declared.spec.ref and self.is_bootstrap):
            return True
        url = declared.spec.url
        if self.is_bootstrap and not is_synced_repository(context, url):
            return self.branch == declared.spec.ref.branch
        return not local_by_url(context, url) and is_being_synced(context, url, self._ref.revision)

    @property
    def is_another_branch(self) -> bool:
        """Of the synced repository, and with no folder that stands in for it."""
        context, declared = self.automation.context.root, self.declared
        if not (self.is_synced and declared and self.branch):
            return False
        has_stand_in = local_by_name(context, self.id) or local_by_url(context, declared.spec.url)
        return not (has_stand_in or self.is_at_hand)

    def target(self) -> Target:
        git, branch = self.spec.git, self.branch
        if "{{" in git.push.branch:
            raise InputError("Flux fills in no template here", key_path=("spec", "git", "push", "branch"))
        url, login = self._access()
        signing_key, passphrase = self._signing_key()
        return Target(
            url,
            login,
            branch,
            "" if git.push.branch == branch else git.push.branch,
            git.push.refspec,
            tuple(git.push.options.items()),
            (git.commit.author.name or git.commit.author.email, git.commit.author.email),
            signing_key,
            passphrase,
            is_tenants=bool(self.tenant),
        )

    def _access(self) -> tuple[str | None, Login | None]:
        """The agent's own login takes the place of the bootstrap's, and is never a tenant's."""
        automation, declared, tenant = self.automation, self.declared, self.tenant
        has_login = declared is not None and declared.spec.secret_ref is not None
        if self.is_synced and not tenant and (self.is_bootstrap or not has_login):
            return None, None
        is_foreign = automation.is_tenants and self.id.namespace != automation.id.namespace
        if declared is None or is_foreign or (self.is_synced and not has_login):
            raise RejectedError(
                f"it is a tenant's, and would write to {self.id} with a login that is not the tenant's own",
                key_path=_SOURCE_REF,
                hint=f"name a GitRepository in {automation.id.namespace} that has a secretRef",
            )
        written = automation.lookup.rendered.get(self.id)
        with redacting(written, automation.context.files.redactor):
            if (url := GitUrl(declared.spec.url)).scheme == "file" and (tenant or not self.is_synced):
                raise SourceError(f"{url} is a path on this machine, outside the repository")
            try:
                return declared.spec.url, git_login(automation.lookup, declared)
            except MissingObjectError:
                if tenant or not self.is_synced:
                    raise
                return None, None  # as for its Kustomizations, which are read without that Secret

    def _signing_key(self) -> tuple[bytes, bytes]:
        if (signing := self.spec.git.commit.signing_key) is None or not self.automation.scene.commits:
            return b"", b""
        entries, (key, passphrase) = (
            self.automation.secret(signing.secret_ref.name),
            _SIGNING_ENTRIES[signing.type],
        )
        if not entries.get(key):
            raise InputError(f"its Secret has no {key}", key_path=("spec", "git", "commit", "signingKey"))
        return entries[key], entries.get(passphrase, b"")

    def context(self) -> Context:
        """With the keys that open its repository's files: those that its Kustomizations have."""
        automation, tenant = self.automation, self.tenant
        context, standing = automation.context.root, automation.standing
        is_granted = not standing.is_from_tenant and context.settings.shares_keys_with(tenant, self.id)
        if tenant and not is_granted and (standing.is_from_tenant or not self.is_synced):
            context = context.under(Standing(withholding=Withholding(tenant), is_from_tenant=True))
        entries: dict[str, bytes] = {}
        secrets = self._decryption_secrets()
        for secret in secrets:
            with suppress(KeyhaulError):  # a file that needs it is reported
                for name, data in (automation.lookup.data(secret) or {}).items():
                    entries[f"{secret.name}.{name}" if name in entries else name] = data
        return with_keys_of(context, secrets[0], entries) if entries else context

    def _decryption_secrets(self) -> list[ObjectId]:
        namespace = self.automation.id.namespace
        names = {
            str(name)
            for own, each in self.automation.lookup.matching(KUSTOMIZATION[1]).items()
            if (own.type, own.namespace) == (KUSTOMIZATION, namespace)
            and source_of(each, namespace) == self.id
            and (name := dig(each.body, "spec", "decryption", "secretRef", "name"))
        }
        return [ObjectId(*SECRET, namespace, name) for name in sorted(names)]
