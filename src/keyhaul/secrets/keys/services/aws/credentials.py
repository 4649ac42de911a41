"""Finds AWS credentials once, and assumes each role once. botocore renews both before they expire."""

import re
import socket
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from botocore import credentials as chain
from botocore.config import Config
from botocore.exceptions import ReadTimeoutError
from botocore.loaders import create_loader
from botocore.session import Session

from keyhaul.errors import SetupError
from keyhaul.secrets.keys.keyfiles import KeyFile
from keyhaul.secrets.keys.provider import Cause, KeyMissError
from keyhaul.secrets.keys.services import CALLS_AT_ONCE, Setting, settings_in
from keyhaul.secrets.keys.services.aws.errors import translated
from keyhaul.secrets.keys.services.renewing import FOR_EVER, Renewing
from keyhaul.secrets.keys.trace import step, using

_HOP_LIMIT_HINT = (
    "a pod reaches IMDSv2 only when the node's hop limit is 2 or more: run `aws ec2 "
    "modify-instance-metadata-options --instance-id ID --http-put-response-hop-limit 2`, "
    "or give the service account a role"
)
_NO_CREDENTIALS_HINT = (
    "set AWS_PROFILE or AWS_ACCESS_KEY_ID, give the service account a role, or pass sops.aws-kms with --keys"
)
_SOURCES = {
    "env": "AWS_ACCESS_KEY_ID",
    "assume-role-with-web-identity": "web identity",
    "container-role": "pod or container identity",
    "iam-role": "instance metadata",
}
_PERHAPS_THE_REGION = (Cause.DISABLED, Cause.BAD_CREDENTIALS)
_LOADER = create_loader()  # shared, since parsing the service models is most of the cost of a client


@dataclass(frozen=True, eq=False, repr=False)
class AwsIdentity:
    credentials: Any
    description: str
    profile: str | None
    seconds: float

    def client(self, service: str, region: str) -> Any:
        # A session is not safe to share among threads, though its clients are.
        session = _session(self.profile, self.seconds / 2 if service == "sts" else self.seconds * 2)
        session.register_component("credential_provider", self)
        return session.create_client(service, region_name=region)

    def load_credentials(self) -> Any:
        """Makes this a credential resolver, as botocore sees it."""
        return self.credentials


class Identities:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._found: Renewing[AwsIdentity] = Renewing()
        self._sts_regions: dict[object, str] = {}

    def find(self, profile: str, role: str, partition: str, region: str) -> AwsIdentity:
        own = self._own("" if self._setting.given else profile, region)
        if not role:
            return own
        using(own.description)
        return self._once((own, role, partition), region, partial(_assume, own, role))

    def _own(self, profile: str, region: str) -> AwsIdentity:
        return self._once(profile, region, partial(self._search, profile))

    def _once(self, wish: Hashable, region: str, fetch: Callable[[str], AwsIdentity]) -> AwsIdentity:
        """One region's STS serves all the others, unless it is down or not enabled for the account."""

        def through(region: str) -> AwsIdentity:
            return self._found.get((wish, region), lambda: (fetch(region), FOR_EVER))

        usual = self._sts_regions.setdefault(wish, region)
        try:
            return through(usual)
        except KeyMissError as miss:
            if region == usual or not (miss.temporary or miss.cause in _PERHAPS_THE_REGION):
                raise
        identity = through(region)
        self._sts_regions[wish] = region
        return identity

    def _search(self, profile: str, region: str) -> AwsIdentity:
        if given := self._setting.given:
            return AwsIdentity(_from_flux_entry(given), given.origin, None, self._setting.seconds)
        with translated("the source of AWS credentials", "the AWS configuration", region):
            if profile and profile not in Session().available_profiles:
                # Files tend to record the profile of whoever encrypted them, which no cluster has.
                self._setting.warn(
                    SetupError(
                        f"files name the aws_profile {profile}, which is not configured here, "
                        "so the default credentials were tried",
                        hint="add that profile, or encrypt the files again without it",
                    )
                )
                return self._own("", region)
        return self._from_chain(profile or None, region)

    def _from_chain(self, profile: str | None, region: str) -> AwsIdentity:
        watch = _MetadataWatch()
        try:
            with step("AWS credentials"), translated("the source of AWS credentials", "its settings", region):
                session = _session(profile, self._setting.seconds / 2)
                resolver = chain.create_credential_resolver(session, region_name=region)
                watch.attach(resolver)
                resolver.get_provider("assume-role")._prompter = _refuse_mfa
                if (credentials := resolver.load_credentials()) is None:
                    raise KeyMissError(
                        "no AWS credentials were found", _NO_CREDENTIALS_HINT, Cause.NO_CREDENTIALS
                    )
                description = _SOURCES.get(credentials.method, f"the profile {session.profile or 'default'}")
                using(description)
                credentials.get_frozen_credentials()
        except KeyMissError:
            if watch.unanswered:
                reason = f"{watch.unanswered}, and no credentials without one"
                raise KeyMissError(reason, _HOP_LIMIT_HINT, Cause.HOP_LIMIT) from None
            raise
        if watch.unanswered:
            message = f"{watch.unanswered}, so IMDSv1 was used; the node's hop limit is probably 1"
            self._setting.warn(SetupError(message, hint=_HOP_LIMIT_HINT))
        return AwsIdentity(credentials, description, profile, self._setting.seconds)


class _MetadataWatch:
    """Notices a token request that connects but is never answered, which botocore passes over in silence."""

    def __init__(self) -> None:
        self.unanswered: str | None = None

    def attach(self, resolver: Any) -> None:
        # botocore has no public hook here. Should it change, only the diagnosis is lost.
        with suppress(AttributeError):
            fetcher = resolver.get_provider("iam-role")._role_fetcher
            self._seconds, self._send = fetcher._timeout, fetcher._session.send
            fetcher._session.send = self._watched

    def _watched(self, request: Any) -> Any:
        is_for_token = request.method == "PUT"
        try:
            with step("an IMDSv2 token" if is_for_token else "instance metadata"):
                return self._send(request)
        except ReadTimeoutError:
            if is_for_token:
                self.unanswered = f"instance metadata gave no IMDSv2 token within {self._seconds:g} s"
            raise


def _session(profile: str | None, seconds: float) -> Any:
    session = Session(profile=profile)
    session.register_component("data_loader", _LOADER)
    session.set_default_client_config(
        Config(
            connect_timeout=seconds,
            read_timeout=seconds,
            retries={"mode": "standard", "total_max_attempts": 1},
            max_pool_connections=CALLS_AT_ONCE,
            parameter_validation=False,  # the entry was checked already
            defaults_mode="legacy",  # "auto" would ask instance metadata again for each client
        )
    )
    return session


def _assume(own: AwsIdentity, role: str, region: str) -> AwsIdentity:
    # Named as sops names it, since a trust policy may insist on that.
    name = "sops@" + re.sub(r"[^\w=,.@-]", "", socket.gethostname(), flags=re.ASCII)
    service = f"AWS STS in {region}"
    with step(f"{service} to grant {role}"), translated(service, own.description, region, role):
        sts = own.client("sts", region)

        def fetch() -> dict[str, str]:
            granted = sts.assume_role(RoleArn=role, RoleSessionName=name[:64])["Credentials"]
            return {
                "access_key": granted["AccessKeyId"],
                "secret_key": granted["SecretAccessKey"],
                "token": granted["SessionToken"],
                "expiry_time": granted["Expiration"].isoformat(),
            }

        credentials = chain.RefreshableCredentials.create_from_metadata(fetch(), fetch, "assume-role")
    return AwsIdentity(credentials, f"{own.description}, as {role}", own.profile, own.seconds)


def _from_flux_entry(file: KeyFile) -> Any:
    entry = settings_in(file)
    names = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
    key_id, secret, token = (str(entry.get(name) or "").strip() for name in names)
    if not (key_id and secret):
        raise KeyMissError(f"{file.origin} lacks {names[0]} or {names[1]}", cause=Cause.BAD_CREDENTIALS)
    return chain.Credentials(key_id, secret, token or None)


def _refuse_mfa(_: str) -> NoReturn:
    raise KeyMissError(
        "the AWS profile needs an MFA code",
        "use a role or a profile that needs none; on a workstation, "
        'run `eval "$(aws configure export-credentials --format env)"` first',
        Cause.NO_CREDENTIALS,
    )
