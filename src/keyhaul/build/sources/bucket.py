"""The files behind a Flux Bucket."""

import re
from dataclasses import dataclass
from typing import Any

from keyhaul.build.context import Context
from keyhaul.build.lookup import Lookup
from keyhaul.build.place import Place
from keyhaul.build.schema import NamedObject, Spec, read_spec
from keyhaul.build.sources.opened import FluxSource
from keyhaul.build.sources.spec import use_of
from keyhaul.errors import InputError, KeyhaulError, SetupError, UnavailableError
from keyhaul.model import SECRET, Object, ObjectId
from keyhaul.secrets.keys.provider import KeyMissError
from keyhaul.secrets.keys.services import load_module
from keyhaul.source.charts import Server
from keyhaul.source.proxy import Proxy
from keyhaul.source.remote import Use
from keyhaul.source.s3 import RemoteBucket

# No name that a customer of AWS could serve, such as a load balancer's, and no port.
_AWS = re.compile(
    r"s3(?:-fips)?(?:\.dualstack)?(?:[.-](?P<region>[a-z]{2}(?:-gov)?-[a-z]+-\d))?\.amazonaws\.com(?:\.cn)?"
)
_USUAL_REGION = "us-east-1"
_OTHER_PROVIDERS = {
    "gcp": "use the provider generic, the endpoint storage.googleapis.com and an HMAC key",
    "azure": "publish the files as an OCI artifact, or in a bucket that speaks S3",
}


class _BucketSpec(Spec, frozen=True):
    bucket_name: str
    endpoint: str
    provider: str = "generic"
    region: str = ""
    prefix: str = ""
    insecure: bool = False
    ignore: str | None = None
    secret_ref: NamedObject | None = None
    cert_secret_ref: NamedObject | None = None
    proxy_secret_ref: NamedObject | None = None
    service_account_name: str = ""
    sts: Any = None
    interval: Any = None
    timeout: str = ""
    suspend: bool = False


@dataclass(frozen=True, repr=False)
class _Signer:
    keys: tuple[str, str] | None
    """None for keyhaul's own identity."""

    def signed(self, url: str, region: str, seconds: float) -> str:
        try:
            return str(load_module("aws.s3", "a Bucket's login").presigned(url, region, self.keys))
        except KeyMissError as miss:
            hint = miss.hint and re.sub(r", or pass sops\.\S+ with --keys", "", miss.hint)
            failure = UnavailableError if miss.temporary else SetupError
            raise failure(f"cannot log in to the bucket: {miss.reason}", hint=hint) from None


def open_bucket(
    context: Context, lookup: Lookup, own_id: ObjectId, body: Object, chart: Use | None, local: Place | None
) -> FluxSource:
    """`local` is a folder that stands in for it."""
    try:
        spec, unknown = read_spec(body.get("spec"), _BucketSpec)
    except KeyhaulError as error:
        raise error.at(None, subject=str(own_id)) from None
    use, not_honoured = use_of(str(own_id), body.get("spec")), [f"{path} of its Bucket" for path in unknown]
    if chart:
        seconds = min(filter(None, (use.seconds, chart.seconds)), default=None)
        use = use._replace(seconds=seconds, is_suspended=use.is_suspended or chart.is_suspended)
    suspended = own_id if use.is_suspended else None
    if local:
        return FluxSource(local, spec.ignore, not_honoured, suspended)
    _refuse_unsupported(own_id, spec)
    context.require_network(str(own_id))
    files = context.fetch_files(_remote(context, lookup, own_id, spec), use)
    return FluxSource(Place(files, "", str(own_id)), None, not_honoured, suspended)


def _refuse_unsupported(own_id: ObjectId, spec: _BucketSpec) -> None:
    if spec.provider not in ("generic", "aws"):
        raise InputError(
            f"the provider {spec.provider} of {own_id} is not supported",
            hint=_OTHER_PROVIDERS.get(spec.provider),
        )
    if spec.sts is not None:
        raise InputError(
            f"spec.sts of {own_id} is not supported", hint="give accesskey and secretkey in secretRef"
        )


def _remote(context: Context, lookup: Lookup, own_id: ObjectId, spec: _BucketSpec) -> RemoteBucket:
    def entries(reference: NamedObject | None) -> dict[str, bytes]:
        if reference is None:
            return {}
        if (data := lookup.data(secret := ObjectId(*SECRET, own_id.namespace, reference.name))) is None:
            raise lookup.missing(secret)
        return data

    url, region = _address(own_id, spec)
    signer = None
    if spec.secret_ref:
        login = entries(spec.secret_ref)
        access, secret = (
            login.get(key, b"").decode(errors="replace").strip() for key in ("accesskey", "secretkey")
        )
        if not (access and secret):
            raise InputError(f"the Secret of {own_id} needs accesskey and secretkey")
        signer = _Signer((access, secret))
    elif spec.provider == "aws":
        _check_may_lend_identity(context, own_id, spec)
        signer = _Signer(None)
    tls = entries(spec.cert_secret_ref)
    proxy = Proxy.from_secret(entries(spec.proxy_secret_ref)) if spec.proxy_secret_ref else None
    server = Server(
        url, None, spec.insecure, tls.get("ca.crt"), tls.get("tls.crt"), tls.get("tls.key"), proxy=proxy
    )
    return RemoteBucket(server, region, spec.prefix, spec.ignore or "", signer)


def _address(own_id: ObjectId, spec: _BucketSpec) -> tuple[str, str]:
    """The bucket's URL, and its region as far as that is known."""
    host, name, scheme = spec.endpoint.lower(), spec.bucket_name, "http" if spec.insecure else "https"
    if not re.fullmatch(r"(?:[a-z0-9_.-]+|\[[0-9a-f:]+\])(?::\d{1,5})?", host):
        raise InputError(f"spec.endpoint of {own_id} is not HOST or HOST:PORT", hint="give no scheme or path")
    if not re.fullmatch(r"[A-Za-z0-9][\w.:-]*", name, re.ASCII) or not re.fullmatch(
        r"[\w-]*", spec.region, re.ASCII
    ):
        raise InputError(f"spec.bucketName or spec.region of {own_id} is not valid")
    aws = _AWS.fullmatch(host)
    region = spec.region or (aws and aws["region"]) or _USUAL_REGION
    if host == "s3.amazonaws.com" and re.fullmatch(r"[a-z]{2}(?:-gov)?-[a-z]+-\d", spec.region):
        host = f"s3.{region}.amazonaws.com"
    elif host == "s3.amazonaws.com" and re.fullmatch(r"[a-z0-9-]+", name):  # this name leads to its region
        return f"{scheme}://{name}.{host}", region
    return f"{scheme}://{host}/{name}", region


def _check_may_lend_identity(context: Context, own_id: ObjectId, spec: _BucketSpec) -> None:
    hint = "give accesskey and secretkey in secretRef"
    if spec.service_account_name:
        raise InputError(
            f"{own_id} has spec.serviceAccountName, and keyhaul cannot take an account's cloud identity",
            hint=f"{hint}, or remove serviceAccountName to use keyhaul's own identity",
        )
    if (tenant := context.withheld_from) is not None:
        raise InputError(
            f"{own_id} has the provider aws, and keyhaul's cloud identity is not lent to a tenant",
            hint=f"{hint}, or grant the identity with --share-keys-with {tenant}",
        )
    if not _AWS.fullmatch(spec.endpoint.lower()) or spec.insecure or spec.cert_secret_ref:
        raise InputError(
            f"{own_id} has the provider aws, and keyhaul's cloud identity goes only to S3's own endpoints, "
            "over TLS that this machine's authorities verify",
            hint=hint,
        )
