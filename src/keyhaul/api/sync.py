"""`sync`."""

import math
from collections.abc import Mapping

from keyhaul.api.arguments import Paths, StrPath, check_flags, check_labels, optional_path
from keyhaul.api.frames import clears_frames
from keyhaul.api.request import Request, Source, request_for
from keyhaul.build.rendered import Rendered
from keyhaul.errors import KeyhaulError
from keyhaul.kube.config import ClusterConfig, load_config
from keyhaul.problems import Problem
from keyhaul.state.report import ClusterName, Report
from keyhaul.state.settings import SyncName, SyncSettings
from keyhaul.tree.tenants import ClusterQueries
from keyhaul.tree.whole import render_whole


@clears_frames
def sync(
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
    dry_run: bool = False,
    wait: bool = False,
    timeout: float = 300,
) -> Report:
    """Makes the cluster equal to the source, once. Whatever fails is among the report's `errors`."""
    request = request_for(source, ref, paths, keys, variables, offline)
    check_labels(namespace=namespace, name=name, state_namespace=state_namespace)
    check_flags(
        prune=prune, allow_mass_prune=allow_mass_prune, adopt=adopt, roll=roll, dry_run=dry_run, wait=wait
    )
    file = optional_path(kubeconfig)
    if not 0 <= timeout < math.inf and request is not source:
        raise ValueError("timeout must be a number of seconds")

    def work() -> Report:
        settings = request.sync_settings(
            SyncName(name, state_namespace),
            namespace=namespace,
            dry_run=dry_run,
            prune=prune,
            allow_mass_prune=allow_mass_prune,
            adopt=adopt,
            roll=roll,
            wait=wait,
            timeout=timeout,
        )
        cluster = None
        try:
            config = load_config(file, context)
            request.caller.note_cluster(cluster := ClusterName.of(config))
            return _sync_once(request, config, settings)
        except KeyhaulError as error:
            return Report(name=name, cluster=cluster, dry_run=dry_run, errors=[Problem.of(error)])

    return request.caller.call(work)


def _sync_once(request: Request, config: ClusterConfig, settings: SyncSettings) -> Report:
    with request.caller.opener(request.keys, request.sops_ignore_mac) as opener:
        how, namespace = request.settings, settings.namespace or config.namespace
        snapshot = request.snapshot()

        from keyhaul.engine import sync as engine
        from keyhaul.engine.admission import Candidate

        def render(cluster: ClusterQueries) -> Rendered:
            follows = not request.no_follow
            return render_whole(
                snapshot, opener, request.paths, how, follows=follows, namespace=namespace, cluster=cluster
            )

        candidate = Candidate(snapshot, request.signatures, how)
        return request.caller.run(engine.sync(render, config, settings, candidate))
