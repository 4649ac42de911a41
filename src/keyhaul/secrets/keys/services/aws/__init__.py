"""AWS KMS."""

import base64
import re
from typing import Any

from keyhaul.secrets.keys.provider import Cause, KeyMissError, Unwrapped, WrappedKey
from keyhaul.secrets.keys.services import Service, ServiceRoute, Setting, checked, ciphertext
from keyhaul.secrets.keys.services.aws.credentials import Identities
from keyhaul.secrets.keys.services.aws.errors import translated
from keyhaul.secrets.keys.services.renewing import FOR_EVER, Renewing
from keyhaul.secrets.keys.trace import step, using

# The region becomes part of a host name. A looser pattern would admit S3's names, and so a bucket's owner.
_KEY_ARN = (
    r"arn:(?P<partition>aws[a-z-]*):kms:(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d+):\d+:(?:key|alias)/[\w/:-]+"
)
_ROLE_ARN = r"(?:arn:aws[a-z-]*:iam::\d+:role/[!-~]+)?"


class AwsKms:
    def __init__(self, setting: Setting) -> None:
        self._identities = Identities(setting)
        self._clients: Renewing[Any] = Renewing()

    def route(self, key: WrappedKey) -> ServiceRoute:
        checked(key, "role", _ROLE_ARN, "the ARN of an IAM role")
        return ServiceRoute(f"AWS KMS in {_arn(key)['region']}", (key.text("aws_profile"), key.text("role")))

    def unwrap(self, key: WrappedKey) -> Unwrapped:
        answer, who = self._call(key, "decrypt", CiphertextBlob=ciphertext(key))
        return Unwrapped(answer["Plaintext"], who)

    def wrap(self, key: WrappedKey, secret: bytes) -> dict[str, str]:
        answer, _ = self._call(key, "encrypt", Plaintext=secret)
        return {"enc": base64.b64encode(answer["CiphertextBlob"]).decode()}

    def _call(self, key: WrappedKey, verb: str, **content: bytes) -> tuple[dict[str, bytes], str]:
        request = {"KeyId": key.text("arn"), **content, **_context(key)}
        partition, region = _arn(key).group("partition", "region")
        service = f"AWS KMS in {region}"
        identity = self._identities.find(key.text("aws_profile"), key.text("role"), partition, region)
        using(identity.description)
        with step(service), translated(service, identity.description, region):
            client = self._clients.get((identity, region), lambda: (identity.client("kms", region), FOR_EVER))
            return getattr(client, verb)(**request), identity.description


def connect(setting: Setting) -> Service:
    return AwsKms(setting)


def _arn(key: WrappedKey) -> re.Match[str]:
    return checked(key, "arn", _KEY_ARN, "the ARN of a KMS key or alias")


def _context(key: WrappedKey) -> dict[str, dict[str, str]]:
    context = key.fields.get("context")
    if not context:
        return {}
    if isinstance(context, str):  # as it is written on sops's command line
        context = dict(pair.partition(":")[::2] for pair in context.split(","))
    if not isinstance(context, dict) or not all(isinstance(value, str) for value in context.values()):
        raise KeyMissError("its context is not a map of strings", "restore the file from Git", Cause.DAMAGED)
    return {"EncryptionContext": context}
