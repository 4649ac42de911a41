"""The clusters that the operator supplies. Their kubeconfigs may name files and programs."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from keyhaul.build.fleet import SuppliedCluster, is_for_flux, plain_server
from keyhaul.dialects.logins.clouds import as_cloud, logged_in, provider_of
from keyhaul.dialects.logins.login import ClusterLoginError, Plugin, encoded
from keyhaul.errors import located
from keyhaul.kube.config import ClusterConfig, load_config, pem
from keyhaul.model import ClusterRef, Object, dig

_PEMS = ("certificate-authority", "client-certificate", "client-key")


def supply(kubeconfig: Path, context: str | None) -> SuppliedCluster:
    return SuppliedCluster(kubeconfig.absolute(), context, read(SuppliedCluster(kubeconfig, context)).server)


def supplied_for(ref: ClusterRef, clusters: Mapping[str, SuppliedCluster]) -> SuppliedCluster | None:
    # One that is named for a namespace is not Argo CD's to use by that name, nor by its server.
    own = {name: each for name, each in clusters.items() if is_for_flux(name) != ref.is_argo}
    if ref.name in own or not (server := plain_server(ref.server)):
        return own.get(ref.name)
    found = {each: name for name, each in own.items() if server in (each.server, plain_server(name))}
    if len(found) > 1:
        raise ClusterLoginError(
            f"the supplied clusters {' and '.join(found.values())} have the same server",
            hint="give the Application a destination.name",
        )
    return next(iter(found), None)


def read(supplied: SuppliedCluster) -> ClusterConfig:
    """Certificates are taken in, so that the result differs once they have been rotated."""
    with located(str(supplied.kubeconfig)):
        config = load_config(supplied.kubeconfig, supplied.context)
        cluster = _taken_in(config.cluster) | {"server": plain_server(config.server) or config.server}
        user = _taken_in(config.user)
        if isinstance(written := user.get("exec"), dict) and len(user.keys() - {"extensions"}) == 1:
            words = [str(word) for word in (written.get("command"), *(written.get("args") or ()))]
            env = {str(dig(each, "name")): str(dig(each, "value")) for each in written.get("env") or ()}
            plugin = Plugin(words, env)
            if provider_of(plugin) and not shutil.which(words[0]):  # the image has none of them
                with suppress(ClusterLoginError):  # then the program is needed after all
                    return logged_in(cluster, as_cloud(plugin))
    return ClusterConfig(cluster, user)


def _taken_in(section: Object) -> Object:
    pems = {f"{name}-data": encoded(pem(section, name) or b"") for name in _PEMS}
    return {name: value for name, value in (section | pems).items() if value and name not in _PEMS}
