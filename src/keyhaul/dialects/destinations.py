"""The first step for a unit that names another cluster: on the hub, it only says which."""

from dataclasses import replace

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.schema import Spec, read_spec
from keyhaul.dialects.declaration import Declaration
from keyhaul.errors import InputError, LeftAloneError, NotFollowedError
from keyhaul.model import SECRET, ClusterRef, ObjectId, Unit, UnitPolicy, dig, is_left_alone, policy

_KUBECONFIG = ("spec", "kubeConfig")


class _Reference(Spec, frozen=True):
    name: str
    key: str = ""


class _KubeConfig(Spec, frozen=True):
    secret_ref: _Reference | None = None
    config_map_ref: _Reference | None = None


def refer_to(context: Context, lookup: Lookup, unit: Unit, cluster: ClusterRef) -> None:
    unit.policy = replace(unit.policy, cluster=cluster)
    where = ("spec", "destination") if cluster.is_argo else _KUBECONFIG
    if context.settings.spoke:
        raise NotFollowedError(
            f"it is declared for {context.settings.spoke}, and names a third cluster",
            key_path=where,
            hint="declare it on the hub",
        )
    if context.settings.reaches_spokes:
        from keyhaul.dialects.clusters import access_to

        if access_to(context, lookup, cluster) is None:
            why = f"it is for another cluster, {cluster.name}, and keyhaul has no credentials for that"
            raise LeftAloneError(why, key_path=where)


def named_by_kubeconfig(written: object, namespace: str) -> ClusterRef:
    spec = read_spec(written, _KubeConfig, where="spec.kubeConfig")[0]
    if not (named := spec.secret_ref or spec.config_map_ref) or (spec.secret_ref and spec.config_map_ref):
        raise InputError("it needs either a secretRef or a configMapRef", key_path=_KUBECONFIG)
    holder = ObjectId(*(SECRET if spec.secret_ref else ("", "ConfigMap")), namespace, named.name)
    return ClusterRef(f"{namespace}/{named.name}", holder, named.key)


class RemoteRelease(Declaration):
    """A HelmRelease with `kubeConfig`. The tree of its cluster makes it a release like any other."""

    def render(self, context: Context, lookup: Lookup) -> None:
        body, unit = self.manifest.body, self.unit
        assert unit.id
        is_paused = dig(body, "spec", "suspend") is True or is_left_alone(body)
        unit.policy = UnitPolicy(
            paused="it is suspended" if is_paused else None,
            prunes_when_removed=not is_paused and policy(body, "prune") != "disabled",
            service_account=str(dig(body, "spec", "serviceAccountName") or ""),
        )
        refer_to(context, lookup, unit, named_by_kubeconfig(dig(body, *_KUBECONFIG), unit.id.namespace))
