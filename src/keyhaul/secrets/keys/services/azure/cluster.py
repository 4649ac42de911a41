"""The login at AKS."""

import time

from keyhaul.secrets.keys.services import Setting
from keyhaul.secrets.keys.services.azure.credentials import AzureTokens


def cluster_token(setting: Setting, *, application: str) -> tuple[str, float]:
    """An Entra token, and its lifetime."""
    token = AzureTokens(setting).get(f"{application}/.default", None, None)
    return token.token, token.expires_on - time.time()
