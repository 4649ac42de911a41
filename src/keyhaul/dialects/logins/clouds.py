"""Reads what a cloud's credential plugin is asked for, so that keyhaul can get the token with no program."""

import re
from collections.abc import Collection
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from keyhaul.dialects.logins.login import Cloud, ClusterLoginError, Plugin
from keyhaul.model import Object

if TYPE_CHECKING:
    from keyhaul.kube.config import ClusterConfig

_AKS = "6dae42f8-4368-4678-94ff-3960e28e3630"
"""The Entra application of every AKS cluster. A token for any other could open far more."""
_REGION = r"[a-z]{2,4}(?:-[a-z]+)+-\d+"
_PROVIDERS = {
    "aws": "aws",
    "aws-iam-authenticator": "aws",
    "gke-gcloud-auth-plugin": "gcp",
    "kubelogin": "azure",
}
_AWS_OPTIONS = {
    **dict.fromkeys(("--cluster-name", "--cluster-id", "-i"), "cluster"),
    **dict.fromkeys(("--role-arn", "--role", "-r"), "role"),
    "--region": "region",
    "--profile": "profile",
    "--output": "unused",
}
_AWS_VARIABLES = {
    "AWS_DEFAULT_REGION": "region",
    "AWS_REGION": "region",
    "AWS_PROFILE": "profile",
    "AWS_STS_REGIONAL_ENDPOINTS": "unused",
}
# The operator's settings count in place of the unused ones, which could choose a host or a file.
_AZURE_OPTIONS = {
    "--server-id": "application",
    **dict.fromkeys(("--login", "-l", "--environment", "-e", "--tenant-id", "-t", "--client-id"), "unused"),
}
_AZURE_VARIABLES = {
    "AAD_SERVER_APPLICATION_ID": "application",
    **dict.fromkeys(("AAD_LOGIN_METHOD", "AZURE_CLIENT_ID", "AZURE_TENANT_ID"), "unused"),
    **dict.fromkeys(("AAD_ENVIRONMENT_NAME", "AZURE_AUTHORITY_HOST", "AZURE_FEDERATED_TOKEN_FILE"), "unused"),
}


def aws(cluster: str, region: str, role: str = "", profile: str = "") -> Cloud:
    checks = {
        "cluster name": (cluster, r"[A-Za-z0-9][\w.-]{0,199}"),
        "region": (region, f"(?:{_REGION})?"),
        "role": (role, r"(?:arn:aws[\w-]*:iam::\d{12}:role/[\w+=,.@/-]{1,512})?"),
        "profile": (profile, r"[\w+=,.@/-]{0,128}"),
    }
    for name, (value, pattern) in checks.items():
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ClusterLoginError(f"the {name} of its AWS login is not valid")
    return Cloud("aws", {"cluster": cluster, "region": region, "role": role, "profile": profile})


def azure() -> Cloud:
    return Cloud("azure", {"application": _AKS})


def provider_of(plugin: Plugin) -> str | None:
    name = PurePosixPath(plugin.words[0]).name
    if name == "argocd-k8s-auth":
        return next((word for word in plugin.words[1:2] if word in ("aws", "gcp", "azure")), None)
    return _PROVIDERS.get(name)


def as_cloud(plugin: Plugin) -> Cloud:
    """For one that has a provider. It is refused unless all that it says is understood."""
    provider = provider_of(plugin)
    if provider == "aws":
        said = _read(plugin, _AWS_OPTIONS, _AWS_VARIABLES, ("eks get-token", "token", "aws"))
        return aws(*(said.get(name, "") for name in ("cluster", "region", "role", "profile")))
    if provider == "gcp":
        words = [word for word in plugin.words if word != "--use_application_default_credentials"]
        _read(Plugin(words, plugin.env), {}, {}, ("", "gcp"))
        return Cloud("gcp")
    said = _read(plugin, _AZURE_OPTIONS, _AZURE_VARIABLES, ("get-token", "azure"))
    if said.get("application", _AKS).lower() != _AKS:
        raise ClusterLoginError("its plugin asks for a token for another application than AKS")
    return azure()


def _read(
    plugin: Plugin, options: dict[str, str], variables: dict[str, str], commands: Collection[str]
) -> dict[str, str]:
    said = {meaning: plugin.env[name] for name, meaning in variables.items() if name in plugin.env}
    words, others = iter(plugin.words[1:]), []
    for word in words:
        name, has_value, value = word.partition("=")
        if name in options:
            said[options[name]] = value if has_value else next(words, "")
        else:
            others.append(word)
    if " ".join(others) not in commands or plugin.env.keys() - variables.keys():
        known = ", ".join([*(name for name in options if name.startswith("--")), *variables]) or "none"
        raise ClusterLoginError(
            "its plugin has an argument or a variable that keyhaul's own cloud login does not take",
            hint=f"it takes: {known}; for others, allow the program with --allow-exec-plugin",
        )
    return said


def logged_in(cluster: Object, cloud: Cloud) -> "ClusterConfig":
    from keyhaul.kube.config import ClusterConfig
    from keyhaul.secrets.cluster_login import cluster_token

    wishes = dict(cloud.wishes)
    if wishes.get("region") == "":
        eks = re.search(rf"\.({_REGION})\.(?:eks\.amazonaws\.com|api\.aws)\b", cluster["server"])
        wishes["region"] = eks[1] if eks else ""
    user = {"cloud": {"provider": cloud.provider, **wishes}}
    return ClusterConfig(cluster, user, mint=partial(cluster_token, cloud.provider, wishes))
