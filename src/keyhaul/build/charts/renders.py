"""Runs a program that templates charts, as often as it takes to understand its output.

The first run gives the objects. A chart that draws random values is run again, and what differs is what it
generated. If `lookup` has read a Secret, one more run gets decoys, and what differs then is secret.
Variants show what feeds each generated value, and what the charts print when their own objects are missing.
"""

import base64
import hashlib
import shutil
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import msgspec

from keyhaul.build.charts.comparing import only_in
from keyhaul.build.charts.marking import marked, with_times
from keyhaul.build.charts.needs import GENERATES, Needs
from keyhaul.build.charts.probing import TIMES
from keyhaul.build.cluster import Accounts, Capabilities, ChartCluster, Reply
from keyhaul.build.context import Context
from keyhaul.build.documents import manifests_in_output
from keyhaul.errors import KeyhaulError, RejectedError, UnavailableError
from keyhaul.masking.decoys import decoy
from keyhaul.masking.witness import Witness
from keyhaul.masking.words import vouch
from keyhaul.model import CRD, Manifest, Object, dig
from keyhaul.programs.staging import private_folder

OUTPUTS = "outputs"

_SHORTEST_SECRET = 6


@dataclass(frozen=True, repr=False)
class LiveChart:
    """A chart whose output depends on more than the repository."""

    inputs: str
    needs: Needs
    capabilities: Capabilities
    doubted_groups: frozenset[str]


class Variant(NamedTuple):
    hidden_paths: frozenset[str] = frozenset()
    """Their objects seem to be missing, and their lists empty."""
    hidden_groups: frozenset[str] = frozenset()
    time: str = ""
    """If there is one, the charts are stubbed for a probe, and `now` gives this."""


Program = Callable[[Path, Sequence[Object | None], Variant], bytes]
"""Takes a folder, a kubeconfig for each chart that uses `lookup`, and how to vary the charts.

It may keep chart N's output in N/OUTPUTS there, and must template that chart again if that is gone.
"""


@dataclass(repr=False)
class Renders:
    first: bytes = b""
    redrawn: dict[int, bytes] = field(default_factory=dict)
    """With only the chart of this number templated again."""
    with_decoys: bytes | None = None
    replies: dict[str, Reply] = field(default_factory=dict)
    variants: dict[Variant, bytes] = field(default_factory=dict)

    @property
    def secrets(self) -> list[Object]:
        return [each for path, reply in self.replies.items() for each in _secrets_in(path, reply)]


def capabilities_for(context: Context, needs: Needs, written: Capabilities) -> Capabilities | None:
    """What the repository says comes first. None if there is no cluster."""
    settings = context.settings
    found = context.ask_the_cluster(_capabilities) if settings.cluster else None
    if found is None:
        return None
    wanted = written.or_else(Capabilities(settings.kube_version or "", settings.api_versions))
    if Needs.LOOKUP not in needs:
        return wanted.or_else(found) if Needs.CAPABILITIES in needs else wanted
    # Helm 4 adds the built-in versions by itself only when it has no server.
    built_in = [each for each in found.api_versions if wanted.api_versions and _is_built_in(each)]
    return wanted._replace(api_versions=(*wanted.api_versions, *built_in)).or_else(found)


_Reach = Callable[[str], bool] | None


def _capabilities(context: Context) -> Capabilities | None:
    assert context.settings.cluster
    return context.settings.cluster.capabilities()


def _replies(context: Context, accounts: Accounts, reach: _Reach, paths: tuple[str, ...]) -> dict[str, Reply]:
    assert context.settings.cluster
    replies = context.settings.cluster.replies(accounts, paths)
    return {path: _within(reach, reply) for path, reply in zip(paths, replies, strict=True)}


def _within(reach: _Reach, reply: Reply) -> Reply:
    """Outside its project a chart finds nothing, as it does everywhere under Argo CD."""

    def is_inside(body: Object) -> bool:
        namespace = dig(body, "metadata", "namespace")
        return not (reach and namespace) or reach(namespace)

    if not reach or reply.status not in (200, 404):
        return reply
    if _is_list(reply):
        return Reply(200, {**reply.body, "items": list(filter(is_inside, reply.body["items"]))})
    return reply if reply.status == 200 and is_inside(reply.body) else Reply(404, {"message": "not found"})


def _is_built_in(api: str) -> bool:
    group, _, version = api.rpartition("/")
    return version.islower() and ("." not in group or group.endswith(".k8s.io"))


def render_live(
    context: Context,
    key: Hashable,
    file: str,
    charts: Sequence[LiveChart],
    program: Program,
) -> list[Manifest]:
    """`key` holds all that the program is given, and is the same in every process."""
    cluster, accounts = context.settings.cluster, context.settings.accounts()
    reach = context.settings.may_look_into
    assert cluster
    key = key, tuple(each.capabilities for each in charts)
    # A memo's key cannot hold what the charts will look up, so that is checked afterwards.
    remembered: list[Renders] = context.files.opener.memo.get(("live", key, accounts, reach), list)
    renders = remembered[0] if remembered else None

    def is_current(renders: Renders) -> bool:
        return context.ask_the_cluster(_replies, accounts, reach, tuple(renders.replies)) == renders.replies

    if renders is None or not is_current(renders):
        renders = _Runs(cluster, accounts, reach, charts, program, Variant()).all()
        remembered[:] = [renders]
        if context.reads and not is_current(renders):
            context.note_unknown_input()

    def read(output: bytes) -> list[Manifest]:
        return list(manifests_in_output(context, file, output))

    def vary(variant: Variant) -> list[Manifest]:
        if variant not in renders.variants:
            renders.variants[variant] = _Runs(cluster, accounts, reach, charts, program, variant).varied()
        with suppress(KeyhaulError):
            return read(renders.variants[variant])
        return []

    manifests = printed = read(renders.first)
    own_paths, left_out = _made_while_missing(renders, manifests, vary)
    left_out += _made_with_crds(charts, manifests, vary)
    again = [
        (charts[number].inputs, printed if output == renders.first else read(output))
        for number, output in renders.redrawn.items()
    ]
    # An object whose name is random only seems to be left out.
    renamed = {_likeness(each) for _, render in again for each in only_in(printed, render)}
    left_out = [each for each in left_out if _likeness(each) not in renamed]
    placeholders = list({each.id: _placeholder(each) for each in left_out}.values())
    if secrets := renders.secrets:
        context.files.redactor.learn(lambda: _values_of(secrets))
        witness = Witness.of(lambda: renders.with_decoys or b"")
        manifests = witness.masking(manifests, context.files.redactor)
    if not renders.redrawn:
        return manifests + placeholders

    def probe(hidden: frozenset[str]) -> list[Manifest]:
        first = vary(Variant(hidden, time=TIMES[0]))
        has_clock = any(Needs.CLOCK in each.needs for each in charts)
        return with_times(first, vary(Variant(hidden, time=TIMES[1]))) if has_clock else first

    build = hashlib.sha256(ascii(key).encode())
    build.update(msgspec.json.encode(renders.replies, order="sorted"))
    blind = probe(own_paths) if own_paths else []
    return marked(manifests + placeholders, again, probe(frozenset()), blind, build.hexdigest(), accounts)


_Vary = Callable[[Variant], list[Manifest]]


def _made_while_missing(
    renders: Renders, manifests: list[Manifest], vary: _Vary
) -> tuple[frozenset[str], list[Manifest]]:
    """The paths at which the charts look for objects of their own, and what they print only without those.

    To prune that would lose it at every other sync.
    """
    paths, left_out = set(), []
    for path, reply in renders.replies.items():
        found = [reply.body]
        if _is_list(reply):  # its items need not say their kind
            found = [
                {**each, "kind": reply.body["kind"].removesuffix("List")} for each in reply.body["items"]
            ]
        synced = [each for each in found if dig(each, "metadata", "annotations", "keyhaul.dev/sync")]
        without = vary(Variant(frozenset([path]))) if synced else []
        if any(_is(manifest, live) for manifest in without for live in synced):
            paths.add(path)
            left_out += only_in(without, manifests)
        elif dig(reply.body, "metadata", "name") and any(_is(each, reply.body) for each in manifests):
            paths.add(path)
    return frozenset(paths), left_out


def _made_with_crds(charts: Sequence[LiveChart], manifests: list[Manifest], vary: _Vary) -> list[Manifest]:
    """The CRDs that the charts print only while their APIs are missing, and whatever comes with them."""

    def without(groups: frozenset[str]) -> list[Manifest]:
        return only_in(vary(Variant(hidden_groups=groups)), manifests) if groups else []

    def groups_of(found: list[Manifest]) -> set[str]:
        return {each.id.name.partition(".")[2] for each in found if each.id.type == CRD}

    doubted = frozenset(group for chart in charts for group in chart.doubted_groups)
    if doubted and not vary(Variant(hidden_groups=doubted)):  # the charts insist on one of them
        return without(frozenset(each for each in doubted if each in groups_of(without(frozenset([each])))))
    return without(doubted & groups_of(without(doubted)))


def _likeness(manifest: Manifest) -> Hashable:
    return manifest.id.type, len(manifest.id.name)


def _is_list(reply: Reply) -> bool:
    return reply.status == 200 and "items" in reply.body and not dig(reply.body, "metadata", "name")


def _is(manifest: Manifest, live: Object) -> bool:
    metadata = live["metadata"]
    namespace = metadata.get("namespace", "")
    is_alike = (manifest.id.kind, manifest.id.name) == (live["kind"], metadata["name"])
    return is_alike and (not namespace or manifest.id.namespace in ("", namespace))


def _placeholder(manifest: Manifest) -> Manifest:
    metadata = {
        key: value for key, value in manifest.body["metadata"].items() if key in ("name", "namespace")
    }
    body = {"apiVersion": manifest.body["apiVersion"], "kind": manifest.id.kind, "metadata": metadata}
    return replace(
        manifest, body=body, unsent="made by its chart only while it is missing", is_placeholder=True
    )


class _Runs:
    def __init__(
        self,
        cluster: ChartCluster,
        accounts: Accounts,
        reach: _Reach,
        charts: Sequence[LiveChart],
        program: Program,
        variant: Variant,
    ) -> None:
        self._cluster, self._accounts, self._charts, self._program = cluster, accounts, charts, program
        self._renders = Renders()
        self._gives_decoys, self._reach = False, reach
        self._variant = variant

    @contextmanager
    def _prepared(self) -> Iterator[None]:
        hidden = self._variant.hidden_groups
        with ExitStack() as stack:
            self._folder = stack.enter_context(private_folder())
            self._kubeconfigs = [
                stack.enter_context(
                    self._cluster.serving(self._accounts, each.capabilities.without(hidden), self._witness)
                )
                if Needs.LOOKUP in each.needs
                else None
                for each in self._charts
            ]
            yield

    def _run(self) -> bytes:
        return self._program(self._folder, self._kubeconfigs, self._variant)

    def varied(self) -> bytes:
        """Nothing if the charts fail in this variant."""
        with self._prepared():
            try:
                return self._run()
            except KeyhaulError as error:
                if error.temporary or any(each.status >= 500 for each in self._renders.replies.values()):
                    raise self._safe(error) from None
                return b""

    def all(self) -> Renders:
        with self._prepared():
            try:
                self._run_truly()
            except KeyhaulError as error:
                raise self._safe(error) from None
            if self._renders.secrets:
                with suppress(KeyhaulError):
                    self._renders.with_decoys = self._run_with_decoys()
        return self._renders

    def _run_truly(self) -> None:
        self._renders.first = self._run()
        if any(Needs.CLOCK in each.needs for each in self._charts):
            time.sleep(1)  # or both runs could print the same second
        for number, chart in enumerate(self._charts):
            if chart.needs & GENERATES:
                outputs, aside = self._folder / str(number) / OUTPUTS, self._folder / f"first-{number}"
                outputs.mkdir(parents=True, exist_ok=True)
                outputs.rename(aside)
                self._renders.redrawn[number] = self._run()
                shutil.rmtree(outputs, ignore_errors=True)
                aside.rename(outputs)

    def _run_with_decoys(self) -> bytes:
        self._gives_decoys = True
        for number, chart in enumerate(self._charts):
            if Needs.LOOKUP in chart.needs:
                shutil.rmtree(self._folder / str(number) / OUTPUTS, ignore_errors=True)
        return self._run()

    def _witness(self, path: str, reply: Reply) -> Reply:
        reply = _within(self._reach, reply)
        if path in self._variant.hidden_paths and _is_list(reply):
            return Reply(200, {**reply.body, "items": []})
        if path in self._variant.hidden_paths:
            return Reply(404, {"message": "not found"})
        if not self._gives_decoys:
            return self._renders.replies.setdefault(path, reply)
        secrets = _secrets_in(path, reply)
        if secrets and "items" in reply.body:
            return Reply(200, {**reply.body, "items": list(map(_decoy, secrets))})
        return Reply(200, _decoy(secrets[0])) if secrets else reply

    def _safe(self, error: KeyhaulError) -> KeyhaulError:
        """A chart can put whatever it has made of a Secret into its error."""
        for reply in self._renders.replies.values():
            if reply.status not in (200, 404):
                kind = RejectedError if reply.status < 500 else UnavailableError
                return kind(f"the chart's lookup failed: {reply.body['message']}")
        if self._renders.secrets:
            vouch(error, self._run_with_decoys)
            error.words = error.details  # for a second look, on account of its values
        return error


def _secrets_in(path: str, reply: Reply) -> list[Object]:
    if reply.status != 200 or not path.startswith("/api/v1/"):
        return []
    if reply.body.get("kind") == "SecretList":
        return list(reply.body["items"])
    return [reply.body] if reply.body.get("kind") == "Secret" else []


def _values_of(secrets: list[Object]) -> Iterator[str]:
    for secret in secrets:
        for encoded in (secret.get("data") or {}).values():
            value = base64.b64decode(encoded or "").decode(errors="surrogateescape")
            if len(value) >= _SHORTEST_SECRET:
                yield value


def _decoy(secret: Object) -> Object:
    data = {
        key: base64.b64encode(decoy(base64.b64decode(value or "").decode("latin-1")).encode()).decode()
        for key, value in (secret.get("data") or {}).items()
    }
    annotations = dict(secret["metadata"].get("annotations") or {})
    annotations.pop("kubectl.kubernetes.io/last-applied-configuration", None)  # it repeats the data
    return {**secret, "data": data, "metadata": {**secret["metadata"], "annotations": annotations}}
