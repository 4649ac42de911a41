"""Signs requests to S3."""

from botocore.auth import S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from keyhaul.memo import forgettable_cache
from keyhaul.secrets.keys.services import Setting
from keyhaul.secrets.keys.services.aws.credentials import Identities
from keyhaul.secrets.keys.services.aws.errors import translated

_GOOD_FOR_SECONDS = 900
_SECONDS_FOR_IDENTITY = 20.0


def presigned(url: str, region: str, keys: tuple[str, str] | None) -> str:
    """With no keys, as keyhaul's own identity."""
    if keys:
        credentials = Credentials(*keys)
    else:
        identity = _identities().find("", "", "", region)
        with translated("the source of AWS credentials", identity.description, region):
            credentials = identity.credentials.get_frozen_credentials()
    request = AWSRequest("GET", url)
    S3SigV4QueryAuth(credentials, "s3", region, _GOOD_FOR_SECONDS).add_auth(request)
    return str(request.url)


@forgettable_cache(1)
def _identities() -> Identities:
    return Identities(Setting(None, _SECONDS_FOR_IDENTITY, lambda _: None))
