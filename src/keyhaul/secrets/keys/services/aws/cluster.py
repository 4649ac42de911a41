"""The login at EKS."""

import base64
import os

from botocore.signers import RequestSigner

from keyhaul.secrets.keys.services import Setting
from keyhaul.secrets.keys.services.aws.credentials import Identities
from keyhaul.secrets.keys.services.aws.errors import translated

_GOOD_FOR_SECONDS = 540.0
"""EKS takes it for 15 minutes, but botocore may sign with credentials that have only 10 left."""


def cluster_token(
    setting: Setting, *, region: str, cluster: str = "", role: str = "", profile: str = ""
) -> tuple[str, float]:
    """A signed request for the caller's identity, which the cluster sends to STS. Also its lifetime."""
    region = region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    identity = Identities(setting).find(profile, role, "", region)
    with translated("the source of AWS credentials", identity.description, region):
        sts = identity.client("sts", region).meta
        signer = RequestSigner(
            sts.service_model.service_id, region, "sts", "v4", identity.credentials, sts.events
        )
        request = {
            "method": "GET",
            "url": f"{sts.endpoint_url}/?Action=GetCallerIdentity&Version=2011-06-15",
            "body": {},
            "headers": {"x-k8s-aws-id": cluster},
            "context": {},
        }
        url = signer.generate_presigned_url(request, "GetCallerIdentity", expires_in=60)
    return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("="), _GOOD_FOR_SECONDS
