"""Holds the synced revision to the spec.verify of its own GitRepository or OCIRepository.

Under Flux the cluster's copy of that object and of its Secret judges a new commit. Here the copy is a record
of what the last accepted commit declared, so no commit can lift the gate or bring its own key.
"""

import json
from contextlib import suppress
from dataclasses import replace
from http import HTTPStatus

from msgspec import structs

from keyhaul.build.context import Context, RenderSettings
from keyhaul.build.rendered import Rendered
from keyhaul.build.sources.flux import BOOTSTRAP
from keyhaul.build.sources.verify import leave_to_the_tree
from keyhaul.dialects.helm.chart_source import SOURCE_GROUP
from keyhaul.engine.reader import check_may_read
from keyhaul.errors import KeyhaulError, UnavailableError
from keyhaul.kube.client import Client
from keyhaul.kube.errors import ApiError
from keyhaul.kube.resources import Resource
from keyhaul.memo import Memo
from keyhaul.model import SECRET, Object, ObjectId, dig
from keyhaul.programs.threads import in_thread
from keyhaul.source.folder import FolderSnapshot
from keyhaul.source.repository import Repository
from keyhaul.source.revision import WantedRevision
from keyhaul.source.signatures.checkout import commit_of
from keyhaul.source.signatures.commits import SignatureError, UnsignedError, UnverifiableError
from keyhaul.source.signatures.keys import TrustedKeys
from keyhaul.source.signatures.requirement import Requirement, Signed
from keyhaul.source.snapshot import Snapshot
from keyhaul.source.url import GitUrl
from keyhaul.state.settings import SyncSettings
from keyhaul.state.signatures import ArtifactDemand, Demand, SignatureRecords, Signers, secret_entries
from keyhaul.tree.artifact_signers import artifact_demands
from keyhaul.tree.signatures import demands_of
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.tracking import names_synced

_BOOTSTRAP = ObjectId(SOURCE_GROUP, *BOOTSTRAP)
_GIT_REPOSITORIES = Resource(SOURCE_GROUP, "v1", "GitRepository", "gitrepositories", namespaced=True)


class SignersGate:
    def __init__(self, client: Client, settings: SyncSettings) -> None:
        self._client, self._settings = client, settings
        self._records, self._memo = SignatureRecords(client, settings.name), Memo()
        self._stored = self._record = Signers()
        self._commit = ""

    async def admit(self, snapshot: Snapshot, how: RenderSettings, *, is_binding: bool = True) -> None:
        """By what is remembered, so it can come before any file is read."""
        self._stored = self._record = stored = await self._records.signers()
        self._commit = ""
        self._memo.new_pass()
        for demand in stored.demands:
            try:
                await self._check(demand, snapshot, how, is_binding)
            except SignatureError as error:
                error.message = f"{demand.source} requires a signature: {error.message}"
                if not isinstance(error, UnsignedError | UnverifiableError):
                    error.details += (
                        "the keys are those that the last accepted commit named; only if they are lost, "
                        f"review this commit and run `{self._records.forget_signers}`, which switches "
                        "the gate off: the commit is then judged by nothing but what it declares itself",
                    )
                raise
        for each in stored.artifacts:
            await self._check_artifact(each, snapshot)
        if snapshot.repository:
            snapshot.repository.vouched = frozenset(each.source for each in stored.demands)

    async def judge(self, rendered: Rendered, cluster: ClusterQueries) -> None:
        """By what is remembered, and by what this revision is the first to demand."""
        context = rendered.context
        snapshot, is_binding = context.synced.snapshot, not cluster.is_preview
        try:
            await self.admit(snapshot, context.settings, is_binding=is_binding)
        except SignatureError as error:
            if is_binding or not is_excused(snapshot, error):
                raise
            context.warnings.append(error)
        stored, namespace = self._stored, self._settings.namespace or self._client.cluster.config.namespace
        if not all(unit.errors for unit in rendered.units):  # otherwise nothing is applied or pruned
            await self._heed_live_bootstrap(context)
        demands = await in_thread(lambda: demands_of(rendered, namespace, cluster, stored.demands))
        if demands != stored.demands:
            earlier = tuple(each for each in stored.of(self._commit) if each not in demands)
            self._record = Signers(demands, self._commit, earlier) if demands else Signers()
        artifacts = await in_thread(lambda: artifact_demands(rendered, namespace, cluster, stored.artifacts))
        self._record = structs.replace(self._record, artifacts=artifacts)

    async def _check_artifact(self, demand: ArtifactDemand, snapshot: Snapshot) -> None:
        from keyhaul.build.sources.signers import public_keys
        from keyhaul.source.pulled import PulledSnapshot

        if not isinstance(snapshot, PulledSnapshot):
            raise UnverifiableError(
                f"{demand.source} requires a signature: SOURCE is not its artifact",
                hint=f"sync the signed artifact, or lift that with `{self._records.forget_signers}`",
            )
        signers = demand.signers
        if demand.secret:
            secret = ObjectId(*SECRET, demand.namespace, demand.secret)
            signers = replace(signers, keys=public_keys(secret, await self._entries(secret)))
        await in_thread(lambda: snapshot.require(signers))

    async def read_live_shape(self, snapshot: Snapshot) -> None:
        """Before a render. Where no file declares Flux's source, the cluster's says which files it has."""
        if (repository := snapshot.repository) and repository.live_shape is None:
            repository.live_shape = ""
            with suppress(KeyhaulError):  # `judge` asks again, and refuses a render that guessed wrongly
                live = await self._client.get(_GIT_REPOSITORIES, _BOOTSTRAP.namespace, _BOOTSTRAP.name)
                repository.live_shape, repository.is_shape_fresh = _shape_of(live, repository), live is None

    async def _heed_live_bootstrap(self, context: Context) -> None:
        """Terraform or kubectl may have made it, and then no unit need name it."""
        if (repository := context.synced.snapshot.repository) is None:
            return
        if repository.is_shape_fresh:
            repository.is_shape_fresh = False
            return
        try:
            live = await self._client.get(_GIT_REPOSITORIES, _BOOTSTRAP.namespace, _BOOTSTRAP.name)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            # A sync that is confined to other namespaces has no bootstrap. One that had it must read it.
            counts = any(each.source == str(_BOOTSTRAP) for each in self._stored.demands)
        else:
            used, repository.live_shape = repository.live_shape or "", _shape_of(live, repository)
            if used != repository.live_shape:
                raise UnavailableError(f"{_BOOTSTRAP} has changed in the cluster since this render began")
            url, verify = dig(live, "spec", "url"), dig(live, "spec", "verify")
            counts = verify is not None and await in_thread(lambda: names_synced(context, url))
        if counts:
            leave_to_the_tree(context, _BOOTSTRAP)

    async def remember(self) -> None:
        """What the revision that was last judged demands of the next. Only the holder of the Lease may."""
        if self._record != self._stored and not self._settings.dry_run:
            await self._records.store_signers(self._record)
            self._stored = self._record

    async def _check(self, demand: Demand, snapshot: Snapshot, how: RenderSettings, is_binding: bool) -> None:
        commit = await in_thread(
            lambda: commit_of(snapshot, how.fetch_seconds, offline=how.offline, is_binding=is_binding)
        )
        self._commit = commit.version
        demand = next(each for each in self._stored.of(commit.version) if each.source == demand.source)
        revision = WantedRevision(demand.ref, demand.semver)
        requirement = Requirement(await self._keys(demand), Signed(demand.mode), revision)
        await in_thread(lambda: requirement.enforce(commit, self._memo))

    async def _keys(self, demand: Demand) -> TrustedKeys:
        if demand.keys:
            return demand.keys.trusted
        return TrustedKeys.of_secret(await self._entries(ObjectId(*SECRET, demand.namespace, demand.secret)))

    async def _entries(self, secret: ObjectId) -> dict[str, bytes]:
        check_may_read(secret, self._settings)
        if (entries := await secret_entries(self._client, secret.namespace, secret.name)) is None:
            raise SignatureError(f"{secret} is not in the cluster", hint="create it, with the public keys")
        return entries


def _shape_of(live: Object | None, repository: Repository) -> str:
    url = str(dig(live, "spec", "url"))
    shape = {
        key: value for key in ("ignore", "sparseCheckout", "include") if (value := dig(live, "spec", key))
    }
    with suppress(KeyhaulError):
        if shape and GitUrl(url).comparable == repository.url.comparable:
            return json.dumps({"url": url, **shape})
    return ""


def is_excused(snapshot: Snapshot, error: SignatureError) -> bool:
    """In a preview. A folder is work in progress, which is signed later."""
    return isinstance(snapshot, FolderSnapshot) or isinstance(error, UnverifiableError)
