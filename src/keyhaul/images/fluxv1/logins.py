"""The login with which fluxd would read a workload's registry."""

from dataclasses import replace
from functools import cached_property

from keyhaul.errors import KeyhaulError, SetupError
from keyhaul.images.automation import Scene
from keyhaul.images.fluxd_settings import FluxdImages
from keyhaul.images.fluxv1.policies import host_of, is_in_ecr
from keyhaul.images.fluxv1.workloads import pod_of
from keyhaul.images.registry_logins import RegistryLogin
from keyhaul.model import Manifest, Unit, dig


class Logins:
    def __init__(self, scene: Scene, flags: FluxdImages) -> None:
        self._scene, self._flags = scene, flags

    def of(self, unit: Unit, manifest: Manifest, image: str) -> RegistryLogin:
        scene, placed, host = self._scene, manifest.placed(self._scene.namespace), host_of(image)
        lookup, pod = scene.lookup_for(unit), pod_of(manifest)
        try:
            login = RegistryLogin().with_pod(lookup, placed.namespace, pod)
        except KeyhaulError as error:
            if error.temporary:
                raise
            # fluxd's Role may not let it read accounts, and most images need nothing from one.
            listed = dig(pod, "imagePullSecrets")
            names = [str(dig(each, "name")) for each in listed] if isinstance(listed, list) else []
            login = RegistryLogin().with_pull_secrets(lookup, placed.namespace, names, are_optional=True)
        login = replace(login, docker_configs=(*login.docker_configs, *self._operators))
        if {host, host.partition(":")[0]} & set(self._flags.insecure_hosts):
            return replace(login, is_plain_http=True, is_unverified=True)
        if is_in_ecr(image) and not login.server(image).login:
            return login.with_provider(scene.rendered.context, image, "aws", str(placed))
        return login

    @cached_property
    def _operators(self) -> tuple[bytes, ...]:
        try:
            return (self._flags.docker_config.read_bytes(),) if self._flags.docker_config else ()
        except OSError as error:
            raise SetupError(f"cannot read --docker-config: {error.strerror}") from None
