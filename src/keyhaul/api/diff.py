"""`diff`."""

from collections.abc import Mapping

from keyhaul.api.arguments import Paths, StrPath, check_flags, check_labels, optional_path
from keyhaul.api.frames import clears_frames
from keyhaul.api.request import Request, Source, request_for
from keyhaul.api.reviewing import review_of
from keyhaul.build.opening import open_pair
from keyhaul.errors import as_reportable
from keyhaul.kube.config import ClusterConfig, load_config
from keyhaul.problems import Problem
from keyhaul.review.diff.result import Difference
from keyhaul.state.settings import SyncName, SyncSettings


@clears_frames
def diff(
    source: Source = ".",
    *,
    ref: str | None = None,
    paths: Paths = (),
    keys: Paths = (),
    variables: Mapping[str, str] | None = None,
    offline: bool = False,
    namespace: str | None = None,
    kubeconfig: StrPath | None = None,
    context: str | None = None,
    name: str = "default",
    state_namespace: str = "keyhaul",
    prune: bool = False,
    allow_mass_prune: bool = False,
    adopt: bool = False,
    roll: bool = False,
    no_keys: bool = False,
    base: str | None = None,
) -> Difference:
    """What the source would change in the cluster, or against the commit `base`. It holds no secret value.

    Whatever fails is among the result's `errors`.
    """
    request = request_for(source, ref, paths, keys, variables, offline)
    check_labels(namespace=namespace, name=name, state_namespace=state_namespace)
    check_flags(prune=prune, allow_mass_prune=allow_mass_prune, adopt=adopt, roll=roll, no_keys=no_keys)
    file = optional_path(kubeconfig)
    if no_keys and keys:
        raise ValueError("no_keys and keys exclude each other")

    def work() -> Difference:
        try:
            if base is not None:
                return _with_commit(request, base, no_keys, namespace or "default")
            settings = request.sync_settings(
                SyncName(name, state_namespace),
                namespace=namespace,
                dry_run=True,
                prune=prune,
                allow_mass_prune=allow_mass_prune,
                adopt=adopt,
                roll=roll,
            )
            return _with_cluster(request, no_keys, load_config(file, context), settings)
        except Exception as error:
            problem = Problem.of(as_reportable(error))
            return Difference(against="cluster" if base is None else "commit", errors=[problem])

    return request.caller.call(work)


def _with_cluster(
    request: Request, no_keys: bool, config: ClusterConfig, settings: SyncSettings
) -> Difference:
    from keyhaul.engine.admission import Candidate
    from keyhaul.review.diff.cluster.compare import against_cluster

    with review_of(request, no_keys, settings.namespace or config.namespace, may_prompt=True) as review:
        snapshot = request.snapshot()
        candidate = Candidate(snapshot, request.signatures, request.settings)
        return request.caller.run(
            against_cluster(
                lambda reader: review.render_as_sync(snapshot, reader), config, settings, candidate
            )
        )


def _with_commit(request: Request, ref: str, no_keys: bool, namespace: str) -> Difference:
    from keyhaul.review.diff.commits.compare import against_commit

    with review_of(request, no_keys, namespace, may_prompt=True) as review:
        base, head = open_pair(
            request.source, request.ref, ref, git_seconds=request.git_timeout, offline=request.offline
        )
        return against_commit(base, head, review)
