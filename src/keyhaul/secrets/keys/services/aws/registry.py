"""The login at ECR."""

import time

from keyhaul.secrets.keys.provider import Cause, KeyMissError
from keyhaul.secrets.keys.services import Setting
from keyhaul.secrets.keys.services.aws.credentials import Identities
from keyhaul.secrets.keys.services.aws.errors import translated


def registry_token(setting: Setting, region: str) -> tuple[str, float]:
    """A user and password in base64, and their lifetime. With no region, for the public registry."""
    api, region = ("ecr", region) if region else ("ecr-public", "us-east-1")
    identity, service = Identities(setting).find("", "", "", region), f"ECR in {region}"
    try:
        with translated(service, identity.description, region):
            granted = identity.client(api, region).get_authorization_token()["authorizationData"]
        granted = granted[0] if api == "ecr" else granted
        return granted["authorizationToken"], granted["expiresAt"].timestamp() - time.time()
    except LookupError:
        raise KeyMissError(f"the answer of {service} holds no token", cause=Cause.OTHER) from None
    except KeyMissError as miss:
        if miss.cause is not Cause.DENIED:
            raise
        raise KeyMissError(
            f"the identity from {identity.description} may not get a token of {service}",
            f"allow it {api}:GetAuthorizationToken",
            Cause.DENIED,
        ) from None
