"""AWS KMS files behind an unanswered IMDSv2 token request, and behind a KMS that takes 50 ms."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from bench.timing import Comparison, Series
from keyhaul.dialects.paths import render
from keyhaul.secrets import files
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.opener import Opener
from keyhaul.source.folder import FolderSnapshot
from tests.support.aws import ROLE, STATIC, Aws, InstanceMetadata, action, moto_server
from tests.support.command import keyhaul
from tests.support.keys import SECRET_DATA
from tests.support.manifests import secret
from tests.support.repository import Repository
from tests.support.tools import call

FEW, MANY = 23, 300
KMS_SECONDS = 0.05
LOOP = 'for file in "$0"/*.yaml; do sops decrypt "$file" || exit; done'
ONE_AT_A_TIME = (
    "from keyhaul.secrets import files; files.FILES_AT_ONCE = 1; from keyhaul.cli import main; main()"
)


class RecordedAws(Aws):
    """Repeats moto's answers, so that its own work does not add to the delay."""

    def __init__(self, moto_port):
        super().__init__(moto_port)
        self._answers = {}

    def answer(self, request):
        if action(request) != "Decrypt":
            return super().answer(request)
        blob = request.json["CiphertextBlob"]
        if blob not in self._answers:
            self._answers[blob] = super().answer(request)
        return self._answers[blob]


def measure(folder, rounds):
    with moto_server() as port, RecordedAws(port) as aws, mock.patch.dict(os.environ, aws.env):
        arn = aws.new_key()
        yield from _hop_limit(aws, _encrypted(folder / "few", FEW, f"{arn}+{ROLE}"), rounds)
        with mock.patch.dict(os.environ, STATIC):
            yield from _slow_kms(aws, _encrypted(folder / "many", MANY, arn), rounds)


def _encrypted(path, count, key):
    def encrypt(number):
        text = secret(f"s-{number}", password=f"password-{number}").encode()
        options = ("--kms", key, "--filename-override", "s.yaml", *SECRET_DATA)
        return f"s-{number}.yaml", call("sops", "encrypt", *options, stdin=text, cwd=path.parent, env=STATIC)

    with ThreadPoolExecutor() as pool:
        return Repository(path).write(dict(pool.map(encrypt, range(count)))).path


def _hop_limit(aws, path, rounds):
    ours, refused, loop = (
        Series("keyhaul render"),
        Series("keyhaul render, failing"),
        Series("a loop of sops decrypt"),
    )
    with InstanceMetadata(hop_limit=1) as metadata:
        for _ in range(rounds):
            aws.requests.clear()
            with ours.timed():
                result = keyhaul("render", path, "--show-secrets", env=metadata.env)
            assert result.out.count("password-") == FEW
            assert len(aws.calls("AssumeRole")) == 1
            assert "hop limit" in result.err
        with loop.timed():
            assert call("sh", "-c", LOOP, path, env=metadata.env).count(b"password-") == FEW
        metadata.v1 = False
        for _ in range(rounds):
            with refused.timed():
                result = keyhaul("render", path, env=metadata.env, status=1)
            assert "hop limit" in result.err
    title = f"{FEW} KMS files with a role and a hop limit of 1 (one AssumeRole call, and a warning)"
    yield Comparison(title, ours, loop, at_most=1 / 20)
    yield Comparison("The same with IMDSv1 off, until the hint about the hop limit", refused, ours, at_most=2)


def _slow_kms(aws, path, rounds):
    keyhaul("render", path)  # records the answers
    aws.delay = KMS_SECONDS
    yield from _passes(aws, path, rounds)
    ours, serial = Series("keyhaul render"), Series("keyhaul render, one file after another")
    loop = Series("a loop of sops decrypt")
    for _ in range(rounds):
        with ours.timed():
            assert keyhaul("render", path, "--show-secrets").out.count("password-") == MANY
    with serial.timed():
        shown = call(sys.executable, "-c", ONE_AT_A_TIME, "render", path, "--show-secrets")
        assert shown.count(b"password-") == MANY
    with loop.timed():
        assert call("sh", "-c", LOOP, path).count(b"password-") == MANY
    yield Comparison("The whole command, with the start of Python and botocore", ours, serial)
    yield Comparison("The whole command, beside sops", ours, loop, at_most=1 / 10)


def _passes(aws, path, rounds):
    first, second = Series("the first pass"), Series("the second pass, with no call")
    serial = Series("a first pass, one file after another")

    def run(series, keyring, calls):
        aws.requests.clear()
        keyring.new_pass()
        with series.timed():
            assert len(render(FolderSnapshot(path), Opener(keyring)).manifests) == MANY
        assert len(aws.requests) == calls

    for _ in range(rounds):
        with Keyring() as keyring:
            run(first, keyring, MANY)
            run(second, keyring, 0)
    with Keyring() as keyring, mock.patch.object(files, "FILES_AT_ONCE", 1):
        run(serial, keyring, MANY)
    title = f"{MANY} files, with a KMS that takes {KMS_SECONDS * 1000:g} ms, in a running process"
    yield Comparison(title, first, serial, at_most=1 / 10)
    yield Comparison("The same files again", second, first)
