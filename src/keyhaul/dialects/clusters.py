"""How keyhaul reaches a cluster that a unit names."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from keyhaul.build.context import Context
from keyhaul.build.fleet import SuppliedCluster
from keyhaul.build.lookup import Lookup
from keyhaul.build.problems import NotHonouredError
from keyhaul.dialects.logins import argo, flux, supplied
from keyhaul.dialects.logins.grants import granted
from keyhaul.dialects.logins.login import ClusterLoginError, Login, secrets_of
from keyhaul.kube.config import ClusterConfig
from keyhaul.model import SECRET, ClusterRef
from keyhaul.secrets.stand_in import holds_stand_in


def access_to(context: Context, lookup: Lookup, ref: ClusterRef) -> ClusterConfig | None:
    """None if keyhaul has no credentials. Raises if there are some, and they are refused or broken."""
    if own := supplied.supplied_for(ref, context.settings.clusters):
        # The operator has named a namespace, and so has given the cluster to the tenant who lives there.
        if ref.is_argo or ref.name.partition("/")[0] != context.withheld_from:
            _refuse_tenant(context, "a cluster that the operator supplies")
        config = context.ask(_supplied, own)
    elif ref.holder and (entries := lookup.data(ref.holder)) is not None:
        try:
            if not (login := _login(context, ref, entries)):
                return None
            config = replace(_config(context, ref, login), is_secret=True)
        except ClusterLoginError as error:
            raise ClusterLoginError(
                f"{ref.holder} cannot be used: {error.message}", hint=error.hint
            ) from None
    else:
        return None
    context.files.redactor.learn(partial(secrets_of, config.cluster, config.user))
    return config


def _supplied(context: Context, cluster: SuppliedCluster) -> ClusterConfig:
    return supplied.read(cluster)


def _login(context: Context, ref: ClusterRef, entries: Mapping[str, bytes]) -> Login | None:
    """None too for what no key has opened."""
    assert ref.holder
    read: Callable[[], Login]
    if ref.is_argo:
        parts = entries.get("server", b""), entries.get("config", b"")
        if not parts[1].strip():
            return None
        inputs, read = list(parts), partial(argo.from_cluster_secret, *parts)
    elif ref.holder.type == SECRET:
        kubeconfig = flux.kubeconfig_in(entries, ref.key)
        inputs, read = [kubeconfig], partial(flux.from_kubeconfig, kubeconfig)
    else:
        inputs, read = list(entries.values()), partial(flux.from_config_map, entries)

    def unless_unopened() -> Login | None:
        return None if holds_stand_in([each.decode("latin-1") for each in inputs]) else read()

    return context.once(("cluster login", ref.holder, ref.is_argo, *entries, *inputs), unless_unopened)


def _config(context: Context, ref: ClusterRef, login: Login) -> ClusterConfig:
    rules = context.settings.cluster_rules
    if login.is_insecure and not (ref.is_argo or rules.allows_insecure_tls):
        login = replace(login, is_insecure=False)  # as Flux does
        if not login.authority:
            context.warnings.append(
                NotHonouredError(
                    f"the insecure-skip-tls-verify of {ref.holder} is ignored, as it is by Flux",
                    hint="give certificate-authority-data, or pass --insecure-kubeconfig-tls",
                )
            )
    if not login.own:
        return ClusterConfig(login.cluster(), login.user())
    config = granted(login, login.own, rules.grants)
    _refuse_tenant(context, "keyhaul's own identity")
    return config


def _refuse_tenant(context: Context, what: str) -> None:
    if (tenant := context.withheld_from) is not None and tenant not in context.settings.cluster_rules.tenants:
        raise ClusterLoginError(
            f"{what} is not lent to a tenant", hint=f"grant it with --share-clusters-with {tenant}"
        )
