"""The Argo CD that a tree was written for: its namespace, its settings and its projects.

Any unit may declare those, so they are known only when the tree has been walked. A build asks for what is
known so far, and `tree.projects` walks again until every answer holds.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.namespaces import Scopes
from keyhaul.build.schema import Spec, read_spec
from keyhaul.build.selector import LabelSelector
from keyhaul.dialects.argo.knowledge import answer
from keyhaul.dialects.argo.project import Cluster, Project, ProjectSpec, UnsettledError
from keyhaul.dialects.argo.settings import ArgoSettings, SettingsError, read_settings
from keyhaul.dialects.argo.spec import Destination
from keyhaul.dialects.helm.values import parse_values
from keyhaul.dialects.kinds import APP_PROJECT, is_this_cluster
from keyhaul.errors import InputError, KeyhaulError
from keyhaul.model import SECRET, Object, ObjectId, dig
from keyhaul.once import Once

T = TypeVar("T")

CONFIG_MAP = ("", "ConfigMap")
SETTINGS, PARAMETERS = "argocd-cm", "argocd-cmd-params-cm"
GPG_KEYS, KNOWN_HOSTS = "argocd-gpg-keys-cm", "argocd-ssh-known-hosts-cm"
NOTIFICATIONS = "argocd-notifications-cm"
SECRET_TYPE = "argocd.argoproj.io/secret-type"
GENERATED = "Argo CD's chart or operator would make it"
"""As `Manifest.unsent`."""
_IMPERSONATION = "application.sync.impersonation."


class _Global(Spec, frozen=True):
    project_name: str
    label_selector: LabelSelector = LabelSelector()


@dataclass(frozen=True, repr=False)
class Terms:
    """What holds for the Applications of one project."""

    project: Project | None = None
    """None if it is nowhere to be found."""
    namespace: str = ""
    """Argo CD's own."""
    application_namespaces: tuple[str, ...] = ()
    impersonates: bool = False
    needs_account: bool = False
    globals: tuple[str, ...] = ()
    """The projects that it takes rules from."""


@dataclass(frozen=True, repr=False)
class Installation:
    namespace: str
    lookup: Lookup
    """Has the objects of the tree that count, all in `namespace`, and then those of the cluster."""
    scopes: Scopes
    is_served_in_namespaces: Callable[[tuple[str, str]], bool | None]
    counted: frozenset[ObjectId] = frozenset()
    """The Secrets and ConfigMaps among those objects, under the ids that they have in the render."""
    doubts: Mapping[ObjectId, str] = field(default_factory=dict)
    """Why it is not known which of several definitions counts."""
    cleared: frozenset[str] = frozenset()
    """The projects that are known well enough for their Applications to fetch."""
    _terms: Once[str, Terms] = field(default_factory=Once, init=False)

    def terms(self, name: str) -> Terms:
        return self._terms.get(name, lambda: self._terms_of(name))

    def data(self, name: str) -> dict[str, str] | None:
        """Of one of Argo CD's ConfigMaps."""
        object_id = self._undoubted(CONFIG_MAP, name)
        try:
            found = self.lookup.data(object_id)
        except KeyhaulError as error:
            # Rights to Argo CD's namespace are not asked of a cluster that has no Argo CD.
            if error.temporary or object_id in self.lookup.rendered or self._is_installed:
                raise
            return None
        if found is None:
            return None
        texts = {key: each.decode(errors="replace") for key, each in found.items()}
        if name == SETTINGS and (manifest := self.lookup.rendered.get(object_id)) and manifest.mask:
            from keyhaul.secrets.stand_in import holds_stand_in

            # A review with no key cannot tell what those say.
            return {key: each for key, each in texts.items() if not holds_stand_in(each)}
        return texts

    def settings(self) -> ArgoSettings:
        return read_settings(self.data(SETTINGS) or {})

    def made_secrets(self, secret_type: str) -> dict[ObjectId, dict[str, bytes]]:
        found = self.lookup.matching(SECRET[1], (SECRET_TYPE, secret_type))
        return {key: self.lookup.data(key) or {} for key, each in found.items() if each.unsent == GENERATED}

    def is_namespaced(self, kind: tuple[str, str]) -> bool:
        served = self.is_served_in_namespaces(kind)
        return self.scopes.is_namespaced(kind) if served is None else served

    def counts(self, object_id: ObjectId) -> bool:
        return object_id in self.counted

    def is_cleared(self, name: str) -> bool:
        return name in self.cleared

    def home(self) -> str:
        return self.namespace

    @property
    def _is_installed(self) -> bool:
        return self.is_served_in_namespaces(APP_PROJECT) is not None

    def _undoubted(self, kind: tuple[str, str], name: str) -> ObjectId:
        object_id = ObjectId(*kind, self.namespace, name)
        if doubt := self.doubts.get(object_id):
            raise (SettingsError if name == SETTINGS else InputError)(doubt)
        return object_id

    def _terms_of(self, name: str) -> Terms:
        try:
            if (body := self.lookup.find(self._undoubted(APP_PROJECT, name))) is None:
                return Terms()
            settings = self.data(SETTINGS)
            spec = _spec_of(body).with_more(self._granted_by_secrets(name))
            labels, listed = dig(body, "metadata", "labels") or {}, self._globals(settings or {})
            above = tuple(
                each.project_name
                for each in listed
                if each.project_name != name and each.label_selector.matches(labels)
            )
            for wanted in (self._undoubted(APP_PROJECT, each) for each in above):
                if (more := self.lookup.find(wanted)) is None:
                    raise self.lookup.missing(wanted)
                spec = spec.with_more(_spec_of(more))
            namespaces = (self.data(PARAMETERS) or {}).get("application.namespaces", "")
        except KeyhaulError as error:
            error = error.at(None)
            error.message = f"what the project {name} permits is not known: {error.message}"
            raise error from None
        # With no argocd-cm to say otherwise, accounts that a project names are meant to be used.
        is_on = bool(spec.destination_service_accounts)
        if settings is not None:
            is_on = settings.get(_IMPERSONATION + "enabled") == "true"
        return Terms(
            Project(name, spec, self._clusters(name)),
            self.namespace,
            tuple(filter(None, map(str.strip, namespaces.split(",")))),
            is_on,
            is_on and (settings or {}).get(_IMPERSONATION + "enforced") != "false",
            above,
        )

    @staticmethod
    def _globals(settings: dict[str, str]) -> tuple[_Global, ...]:
        if not (text := settings.get("globalProjects", "").strip("\n")):
            return ()
        try:
            listed = parse_values("all:\n " + text.replace("\n", "\n "))["all"]
            return tuple(read_spec(each, _Global)[0] for each in listed or ())
        except (InputError, TypeError):
            raise SettingsError(
                f"globalProjects in {SETTINGS} is not a list of projects with selectors"
            ) from None

    @cached_property
    def _secrets(self) -> list[tuple[str, dict[str, str]]]:
        return [
            (
                dig(manifest.body, "metadata", "labels", SECRET_TYPE),
                {key: value.decode(errors="replace").strip() for key, value in data.items()},
            )
            for object_id, manifest in self.lookup.matching(SECRET[1]).items()
            if (data := self.lookup.data(object_id))
        ]

    def _of_type(self, wanted: str) -> Iterator[dict[str, str]]:
        return (data for secret_type, data in self._secrets if secret_type == wanted)

    def _granted_by_secrets(self, name: str) -> ProjectSpec:
        """A repository or a cluster that belongs to a project is permitted to it."""
        return ProjectSpec(
            source_repos=tuple(
                each.get("url", "") for each in self._of_type("repository") if each.get("project") == name
            ),
            destinations=tuple(
                Destination(server=each.get("server", "").rstrip("/"), namespace=namespace.strip())
                for each in self._of_type("cluster")
                if each.get("project") == name
                for namespace in (each.get("namespaces") or "*").split(",")
            ),
        )

    def _clusters(self, name: str) -> tuple[Cluster, ...]:
        found = [
            Cluster(each["server"].rstrip("/"), each.get("name", ""), each.get("project", ""))
            for each in self._of_type("cluster")
            if is_this_cluster(each.get("server", ""))
        ]
        found.sort(key=lambda each: (each.project != name, bool(each.project)))
        usual = next((each for each in found if each.server == Cluster().server), Cluster())
        return usual, *found


def _spec_of(body: Object) -> ProjectSpec:
    try:
        return read_spec(body.get("spec"), ProjectSpec)[0]
    except InputError as error:
        raise InputError(f"AppProject/{dig(body, 'metadata', 'name')}: {error}") from None


def _ask(context: Context, otherwise: T, method: Callable[..., T], *arguments: Hashable) -> T:
    """`otherwise` is for a build outside any tree."""
    if (given := context.ask(answer, method, arguments)) is None:
        return otherwise
    if given.error:
        raise given.error.at(None)
    value: T = given.value
    return value


def terms_of(context: Context, project: str) -> Terms:
    return _ask(context, Terms(), Installation.terms, project)


def config_of(context: Context, name: str = SETTINGS) -> dict[str, str]:
    """The data of one of Argo CD's ConfigMaps, from the tree or else the cluster. Leave it as it is."""
    return _ask(context, None, Installation.data, name) or {}


def argo_settings(context: Context) -> ArgoSettings:
    return _ask(context, ArgoSettings(), Installation.settings)


def made_secrets(context: Context, secret_type: str) -> dict[ObjectId, dict[str, bytes]]:
    """Those that no unit has, since only the values of Argo CD's own release give them."""
    return _ask(context, {}, Installation.made_secrets, secret_type)


def namespace_of(context: Context) -> str:
    return _ask(context, "argocd", Installation.home)


def is_namespaced(context: Context, kind: tuple[str, str]) -> bool:
    return _ask(context, True, Installation.is_namespaced, kind)


def counts(context: Context, object_id: ObjectId) -> bool:
    """Whether a Secret or ConfigMap of the render is in Argo CD's namespace, and was allowed there."""
    return _ask(context, True, Installation.counts, object_id)


def require_cleared(context: Context, project: str) -> None:
    """Before a fetch, which a project that has yet to be found may forbid."""
    if not _ask(context, True, Installation.is_cleared, project):
        raise UnsettledError("nothing is fetched until the tree's projects are known")
