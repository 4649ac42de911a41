"""Runs in the image, with its Python. It tries what slimming could have broken, and prints the results."""

import importlib.util
import json
import os
import pkgutil
import subprocess
from pathlib import Path

import _gojsonnet
import botocore.session

import keyhaul
from keyhaul.build.cel import Expression
from keyhaul.errors import SetupError
from keyhaul.programs.catalog import find


def output(*command, stdin=b""):
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True, timeout=120).stdout


def through_gpg():
    """With gpg-agent, which is what opens the keys that keyhaul's own reader does not."""
    os.environ["GNUPGHOME"] = os.environ["KEYHAUL_STAGING_DIR"]
    try:
        output(
            "gpg", "--batch", "--passphrase=", "--quick-generate-key", "image", "future-default", "default"
        )
        sealed = output("gpg", "--batch", "--encrypt", "--recipient=image", stdin=b"text")
        return output("gpg", "--batch", "--decrypt", stdin=sealed).decode()
    finally:
        output("gpgconf", "--kill", "all")


def aws_service(name):
    session = botocore.session.get_session()
    login = {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    return session.create_client(name, "us-east-1", **login).meta.service_model.service_name


def missing_program():
    if importlib.util.find_spec("rattler"):
        return "the package installer is in the image"
    try:
        return find("etcd", install_missing=True)
    except SetupError as error:
        return error.message


for module in pkgutil.walk_packages(keyhaul.__path__, "keyhaul."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
for name in (
    "azure.identity",
    "azure.keyvault.keys.crypto",
    "google.auth.transport.requests",
    "re2",
    "bcrypt",
):
    importlib.import_module(name)

own_folders = ["/", *(path for path in Path("/").iterdir() if path.name not in ("dev", "proc", "sys"))]
results = {
    "user": [os.getuid(), os.getgid()],
    "writable": sorted(str(path) for path in [*own_folders, "/var/tmp"] if os.access(path, os.W_OK)),
    "readOnly": [bool(os.statvfs(path).f_flag & os.ST_RDONLY) for path in ("/etc", "/opt", "/usr", "/var")],
    "cel": Expression("base64.encode(b'a').upperAscii() == {}.?a.orValue('YQ==')").evaluate({}),
    "lua": [importlib.import_module(f"lupa.lua5{minor}").LuaRuntime().eval("_VERSION") for minor in (1, 2)],
    "jsonnet": json.loads(_gojsonnet.evaluate_snippet("snippet", "std.range(1, 2)")),
    "aws": [aws_service(name) for name in ("kms", "sts", "ecr", "ecr-public")],
    "gpg": through_gpg(),
    "cosign": b"GitVersion" in output("cosign", "version"),
    "etcd": missing_program(),
}
print(json.dumps(results))
