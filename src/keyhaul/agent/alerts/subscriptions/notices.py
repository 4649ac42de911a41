"""One message that is due: its templates are filled and its Secret is read when its turn comes."""

import base64
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from keyhaul.agent.alerts.directory import MissingSecretError
from keyhaul.agent.alerts.subscriptions.application import Status, application
from keyhaul.agent.alerts.subscriptions.services import escape_for, map_texts
from keyhaul.build.lookup import Lookup
from keyhaul.dialects.argo.notifications.config import Route, Service, Subscription, option
from keyhaul.dialects.argo.notifications.templates import fill
from keyhaul.engine.reader import check_may_read
from keyhaul.errors import KeyhaulError
from keyhaul.kube.client import Client
from keyhaul.kube.resources import SECRETS
from keyhaul.model import Manifest, Object, ObjectId
from keyhaul.redact import MASK, Redactor
from keyhaul.source.commit import CommitSnapshot
from keyhaul.source.snapshot import Snapshot
from keyhaul.state.settings import SyncSettings
from keyhaul.yamlio.objects import leaves

_REPOSITORY = "{{(.app.spec.source | default (first (.app.spec.sources | default list))).repoURL}}"
_DEFAULTS = {
    "alertmanager": {"generatorURL": _REPOSITORY},
    "github": {
        "repoURLPath": _REPOSITORY,
        "revisionPath": "{{.app.status.operationState.syncResult.revision}}",
    },
}
_REPLACED_WHOLE = ("webhook", "slack", "mattermost", "pagerdutyv2")
"""For the others, a later template replaces only the fields that it fills."""


@dataclass(frozen=True, repr=False)
class Credentials:
    id: ObjectId
    in_git: Manifest | None

    async def given_to(self, service: Service, client: Client, settings: SyncSettings) -> Service:
        """Git may hold only a shell, for an operator to fill."""
        lookup, entries = Lookup((), "", Redactor()), {}
        if self.in_git and service.references:
            lookup.objects.add({self.id: self.in_git})
            entries = {key: each for key, each in (lookup.data(self.id) or {}).items() if each}
        if service.references - entries.keys():
            check_may_read(self.id, settings)
            live = await client.get(SECRETS, self.id.namespace, self.id.name) or {}
            entries = {
                key: base64.b64decode(each or "") for key, each in (live.get("data") or {}).items()
            } | entries
        if service.sure_references - entries.keys():
            raise MissingSecretError(
                f"the service names a $key that {self.id} has neither in the repository nor in the cluster"
            )
        return service.with_secrets(entries)


@dataclass(frozen=True, repr=False)
class Notice:
    unit: str
    key: str
    wanted: Subscription
    route: Route
    templates: Sequence[str]
    body: Object
    status: Status
    time: str
    variables: Object
    source: Callable[[], Snapshot | None] = field(default=lambda: None)

    def filled(self) -> tuple[str, Object]:
        """The message, and the service's part. It runs helm, so it is for another thread."""
        service, escape = self.route.service, escape_for(self.route.service)
        variables = {
            **self.variables,
            "app": application(self.body, self.status, self.time, escape),
            "context": {"notificationType": service.name, **self.variables["context"]},
            "serviceType": service.name,
            "recipient": MASK if self.wanted.is_secret else self.wanted.recipient,
        }
        written = [
            [text, self._with_defaults(name, part)]
            for name in self.templates
            for text, part in [self.route.templates[name]]
        ]
        texts = [each for _, each in leaves(written) if isinstance(each, str)]
        commits = self._commits(escape) if self.route.mentions("GetCommitMetadata") else {}
        results = dict(zip(texts, fill(texts, variables, commits), strict=True))
        message, whole = "", dict[str, object]()
        for text, part in map_texts(written, results.__getitem__):
            message = text or message
            if part and service.type in _REPLACED_WHOLE:
                whole = {}
            whole |= {key: each for key, each in part.items() if each != "" or key not in whole}
        return message, whole

    def _with_defaults(self, name: str, part: Object) -> Object:
        defaults = _DEFAULTS.get(self.route.service.type, {}) if part else {}
        part = part | {key: each for key, each in defaults.items() if not option(part, key)}
        if self.route.service.type == "alertmanager" and isinstance(labels := part.get("labels"), dict):
            part["labels"] = {"alertname": name} | labels
        return part

    def _commits(self, escape: Callable[[str], str]) -> Object:
        """A template that asks for one that is not at hand fails."""
        found: Object = {}
        operation = self.status.operation
        with suppress(KeyhaulError, ValueError):
            if isinstance(source := self.source(), CommitSnapshot):
                wanted = {*self.status.revisions, *(operation.revisions if operation else ())}
                for commit in (each for each in wanted if len(each) >= 40 and each.isalnum()):
                    shown = source.mirror.git("log", "-1", "--format=%an <%ae>%x00%aI%x00%B", commit, "--")
                    if not shown.status:
                        author, date, text = shown.stdout[: 2**16].decode(errors="replace").split("\0", 2)
                        found[commit] = {
                            "Author": escape(author),
                            "Date": date,
                            "Message": escape(text.strip()),
                        }
        return found
