"""The login at ACR."""

import time

from keyhaul.secrets.keys.services import Setting
from keyhaul.secrets.keys.services.azure.credentials import AzureTokens

# The same in every cloud. A token for Resource Manager would do too, and open far more.
_SCOPE = "https://containerregistry.azure.net/.default"


def registry_token(setting: Setting, region: str) -> tuple[str, float]:
    """An Entra token, and its lifetime."""
    token = AzureTokens(setting).get(_SCOPE, None, None)
    return token.token, token.expires_on - time.time()
