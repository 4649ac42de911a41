"""moto's KMS and STS behind a relay that counts calls and injects faults, and instance metadata."""

import http.client
import json
import logging
import re
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from tests.support.stand_in import SILENCE, Answer, Request, StandIn

SECRET_KEY = "aws-secret-canary"
STATIC = {"AWS_ACCESS_KEY_ID": "AKIASTATIC", "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
ROLE = "arn:aws:iam::123456789012:role/decrypt"


@contextmanager
def moto_server():
    """Gives its port."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        yield server.get_host_and_port()[1]
    finally:
        server.stop()


def action(request: Request) -> str:
    return request.headers.get("X-Amz-Target", "").partition(".")[2] or request.form["Action"]


def signer(request: Request) -> tuple[str, str]:
    """The access key and the region."""
    return re.search(r"Credential=(\w+)/\d+/([\w-]+)", request.headers["Authorization"]).groups()


def refusal(code: str, message: str = "", status: int = 400) -> Answer:
    return Answer({"__type": code, "message": message}, status)


def sts_refusal(code: str, message: str = "") -> Answer:
    error = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Answer(f"<ErrorResponse>{error}</ErrorResponse>", 403)


def _signature(region: str, service: str) -> str:
    return f"AWS4-HMAC-SHA256 Credential=A/20240101/{region}/{service}/aws4_request, Signature=0"


class Aws(StandIn):
    def __init__(self, moto_port: int):
        super().__init__()
        self._moto_port = moto_port
        self.env = {"AWS_ENDPOINT_URL": self.url}

    def answer(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self._moto_port, timeout=60)
        # moto tells services apart by the signature, which a web identity call lacks.
        headers = {"Authorization": _signature("eu-west-1", "sts"), **dict(request.headers)}
        try:
            connection.request(request.method, request.target, request.body, headers)
            response = connection.getresponse()
            return Answer(response.read(), response.status)
        finally:
            connection.close()

    def calls(self, name: str) -> list[Request]:
        return [request for request in self.requests if action(request) == name]

    def kms(self, operation: str, region="eu-west-1", account="123456789012", **body) -> dict:
        headers = {
            "X-Amz-Target": f"TrentService.{operation}",
            "Content-Type": "application/x-amz-json-1.1",
            "Authorization": _signature(region, "kms"),
            "x-moto-account-id": account,
        }
        answer = self.answer(Request("POST", "/", headers, json.dumps(body).encode()))
        assert answer.status == 200, answer
        return json.loads(answer.body or "{}")

    def new_key(self, region="eu-west-1", account="123456789012") -> str:
        return self.kms("CreateKey", region, account)["KeyMetadata"]["Arn"]


class InstanceMetadata(StandIn):
    """With a hop limit of 1, the answer to a token request dies on its way into the pod."""

    def __init__(self, hop_limit=2, v1=True):
        super().__init__()
        self.hop_limit, self.v1 = hop_limit, v1
        self.env = {"AWS_EC2_METADATA_DISABLED": "false", "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url}

    def answer(self, request):
        if request.method == "PUT":
            lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": 21600}
            return Answer("imds-token", headers=lifetime) if self.hop_limit > 1 else SILENCE
        if not self.v1 and request.headers["X-aws-ec2-metadata-token"] != "imds-token":
            return Answer(status=401)
        if request.path.endswith("/security-credentials/"):
            return Answer("node")
        expiry = (datetime.now(UTC) + timedelta(hours=6)).strftime("%Y-%m-%dT%H:%M:%SZ")
        keys = {"AccessKeyId": "ASIANODE", "SecretAccessKey": SECRET_KEY, "Token": SECRET_KEY}
        return Answer({"Code": "Success", **keys, "Expiration": expiry})
