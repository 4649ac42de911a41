"""The login at Artifact Registry."""

from keyhaul.secrets.keys.services import Setting
from keyhaul.secrets.keys.services.gcp.credentials import Tokens


def registry_token(setting: Setting, region: str) -> tuple[str, float]:
    """An access token, and its lifetime."""
    token, seconds = Tokens(setting).fetch()
    return token.value, seconds
