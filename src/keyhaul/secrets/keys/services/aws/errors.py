"""Turns botocore's errors into causes and fixes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions as boto

from keyhaul.secrets.keys.provider import Cause, KeyMissError
from keyhaul.secrets.keys.services import code_word

_RENEW = "replace the temporary credentials; on a workstation, `aws sso login` renews them"
_REACH = "check the network, a proxy or VPC endpoint, and AWS_ENDPOINT_URL"
_THROTTLED = ("Throttling", "ThrottlingException", "RequestLimitExceeded", "TooManyRequestsException")
_PASSING = ("IDPCommunicationError", "RequestTimeout", "RequestTimeoutException")  # all come as HTTP 400
_PRINCIPAL = re.compile(r"User: (arn:aws[\w-]*:(?:iam|sts)::\d+:[\w+=,.@/-]+)")
_POLICY = re.compile(r"(?:with an explicit deny in an?|because no) [a-zA-Z -]{1,30} policy(?: allows)?")

_ANSWERS = {
    ("ExpiredToken", "ExpiredTokenException", "RequestExpired", "TokenRefreshRequired"): (
        Cause.EXPIRED,
        "the token from {who} has expired",
        _RENEW,
    ),
    ("UnrecognizedClientException", "InvalidClientTokenId", "InvalidIdentityToken"): (
        Cause.BAD_CREDENTIALS,
        "{service} does not recognise the credentials from {who}",
        "check the credentials, and that the account has enabled {region}",
    ),
    ("InvalidSignatureException", "SignatureDoesNotMatch", "IncompleteSignature"): (
        Cause.BAD_CREDENTIALS,
        "{service} rejected the signature made with {who}",
        "check the secret access key, and this machine's clock",
    ),
    ("NotFoundException",): (
        Cause.NOT_FOUND,
        "{service} has no such key",
        "check the region and the account in the ARN, and that AWS_ENDPOINT_URL leads to {region}",
    ),
    ("IncorrectKeyException",): (
        Cause.NOT_FOUND,
        "the data key was wrapped by another key, or in another region",
        "restore the file's ARN from Git; if it is an alias, point that back at the old key",
    ),
    ("InvalidCiphertextException",): (
        Cause.WRONG_CONTEXT,
        "the encryption context is not the one that was used to encrypt, or the wrapped key is damaged",
        "restore the entry's context and enc from Git; in a dotenv or INI file, sops 3.13.1 writes "
        "addresses such as 0xc0001a in place of the context's values, so type those in again",
    ),
    ("DisabledException", "KMSInvalidStateException"): (
        Cause.DISABLED,
        "the key is disabled, or due to be deleted",
        "enable it with `aws kms enable-key`, after `aws kms cancel-key-deletion` if need be",
    ),
    ("RegionDisabledException",): (
        Cause.DISABLED,
        "{service} is not activated for the account",
        "activate it in the IAM account settings",
    ),
}


@contextmanager
def translated(service: str, who: str, region: str, role: str | None = None) -> Iterator[None]:
    try:
        yield
    except boto.ClientError as error:
        raise _refusal(error, service, who, region, role) from None
    except boto.SSLError:
        hint = "name your certificate authority in AWS_CA_BUNDLE"
        raise KeyMissError(f"the certificate of {service} is not trusted", hint, Cause.UNTRUSTED) from None
    except (boto.ConnectionError, boto.HTTPClientError):
        raise KeyMissError(f"cannot reach {service}", _REACH, Cause.UNREACHABLE) from None
    except (boto.SSOError, boto.TokenRetrievalError):
        raise KeyMissError("the AWS SSO session has expired", _RENEW, Cause.EXPIRED) from None
    except boto.ProfileNotFound as error:
        reason = f"the AWS profile {error.kwargs['profile']} is not configured"
        raise KeyMissError(reason, "check AWS_PROFILE and ~/.aws/config", Cause.NO_CREDENTIALS) from None
    except (boto.BotoCoreError, OSError) as error:
        what = "their settings are incomplete or not valid"
        if isinstance(error, OSError) and error.filename:
            what = f"cannot read {error.filename}"
        elif isinstance(error, boto.CredentialRetrievalError):
            what = "their source did not give any"
        hint = "`aws sts get-caller-identity` shows what is wrong with them"
        raise KeyMissError(f"cannot get AWS credentials ({what})", hint, Cause.NO_CREDENTIALS) from None


def _refusal(error: boto.ClientError, service: str, who: str, region: str, role: str | None) -> KeyMissError:
    code = code_word(error.response.get("Error", {}).get("Code"))
    message = str(error.response.get("Error", {}).get("Message"))
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if code in _THROTTLED or status == 429:
        return KeyMissError(f"{service} keeps throttling", "raise the request quota", Cause.THROTTLED)
    if status >= 500:
        return KeyMissError(f"{service} failed with HTTP {status}", cause=Cause.UNREACHABLE)
    if code in _PASSING:
        return KeyMissError(f"{service} failed with {code}", cause=Cause.UNREACHABLE)
    for codes, (cause, reason, hint) in _ANSWERS.items():
        if code in codes:
            return KeyMissError(reason.format(service=service, who=who), hint.format(region=region), cause)
    if not code.startswith("AccessDenied"):
        return KeyMissError(f"{service} answered {code} (HTTP {status})", cause=Cause.OTHER)
    principal = found[1] if (found := _PRINCIPAL.search(message)) else f"the identity from {who}"
    why = (
        f", {policy[0]}{' it' * policy[0].endswith('allows')}" if (policy := _POLICY.search(message)) else ""
    )
    if error.operation_name.startswith("AssumeRole"):
        return KeyMissError(
            f"{principal} may not assume {role or 'its role'}{why}",
            "allow it in the role's trust policy, and give it sts:AssumeRole on the role",
            Cause.ROLE_DENIED,
        )
    action = "Encrypt" if error.operation_name == "Encrypt" else "Decrypt"
    return KeyMissError(
        f"{principal} may not {action.lower()} with this key{why}",
        f"allow kms:{action} in the key policy and the identity's policy; "
        f"AWS gives the same answer for a key that is not in {region}",
        Cause.DENIED,
    )
