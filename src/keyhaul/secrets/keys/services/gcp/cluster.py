"""The login at GKE."""

from keyhaul.secrets.keys.services import Setting
from keyhaul.secrets.keys.services.gcp.credentials import Tokens

# Without it, RBAC knows a service account only by its number.
_EMAIL = "https://www.googleapis.com/auth/userinfo.email"


def cluster_token(setting: Setting) -> tuple[str, float]:
    """An access token, and its lifetime."""
    token, seconds = Tokens(setting, (_EMAIL,)).fetch()
    return token.value, seconds
