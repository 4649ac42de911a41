"""keyhaul's own cloud identity as the login at EKS, GKE and AKS. The caller judges who may use it."""

import re
from collections.abc import Mapping

from keyhaul.errors import SetupError, UnavailableError
from keyhaul.secrets.keys.provider import KeyMissError
from keyhaul.secrets.keys.services import Setting, load_module

_SECONDS = 20.0
_LONGEST_SECONDS = 3600.0
"""So that a change of the operator's credentials takes effect."""


def cluster_token(provider: str, wishes: Mapping[str, str]) -> tuple[str, float]:
    """A bearer token, and its lifetime."""

    def refuse(warning: Exception) -> None:
        # Another identity than the one that was named must not write to the cluster.
        if "aws_profile" in str(warning):
            raise SetupError("the cluster's login names an AWS profile that is not configured here")

    try:
        cloud = load_module(f"{provider}.cluster", f"the {provider} login")
        token, lifetime = cloud.cluster_token(Setting(None, _SECONDS, refuse), **wishes)
    except KeyMissError as miss:

        def shown(text: str) -> str:
            for name in ("role", "profile"):  # they come from a Secret
                text = text.replace(wishes[name], f"<{name}>") if wishes.get(name) else text
            return re.sub(r", or pass sops\.\S+ with --keys", "", text)

        failure = UnavailableError if miss.temporary else SetupError
        message = f"cannot get a token for the cluster from {provider}: {shown(miss.reason)}"
        raise failure(message, hint=miss.hint and shown(miss.hint)) from None
    return token, min(lifetime, _LONGEST_SECONDS)
