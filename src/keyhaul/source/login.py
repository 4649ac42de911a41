"""Git credentials that come from a Secret, and how one run of git is given them."""

import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from keyhaul.errors import InputError
from keyhaul.programs.staging import private_folder, write_file
from keyhaul.source.proxy import Proxy
from keyhaul.source.url import GitUrl

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.serialization import SSHPrivateKeyTypes

    from keyhaul.source.github_app import GitHubApp

Settings = list[tuple[str, str]]
Variables = dict[str, str | None]

_HELPER = '!f() { printf "username=%s\\npassword=%s\\n" "$KEYHAUL_GIT_USERNAME" "$KEYHAUL_GIT_PASSWORD"; }; f'
_KNOWN_HOSTS_ONLY = "-o StrictHostKeyChecking=yes -o ForwardAgent=no"
# ssh takes the first value of an option.
_ANY_HOST = (
    "-o StrictHostKeyChecking=no -o ForwardAgent=no "
    f"-o UserKnownHostsFile={os.devnull} -o GlobalKnownHostsFile={os.devnull}"
)
# Without the user's files and settings, git and curl find no credential of their own.
_NOTHING_OF_OURS: Variables = {
    "GIT_ASKPASS": "",
    "GIT_CONFIG_NOSYSTEM": "true",
    **dict.fromkeys(("HOME", "GIT_CONFIG_GLOBAL"), os.devnull),
    **dict.fromkeys(("NETRC", "GIT_CONFIG_PARAMETERS", "GIT_SSL_CERT", "GIT_SSL_KEY")),
}


@dataclass(frozen=True, repr=False)
class Login:
    username: bytes = b""
    password: bytes = b""
    """With an identity, its passphrase."""
    token: bytes = b""
    identity: bytes = b""
    known_hosts: bytes = b""
    authority: bytes = b""
    certificate: bytes = b""
    key: bytes = b""
    uses_own_keys: bool = False
    """With no identity, ssh finds the user's keys. It still checks the host."""
    is_unverified: bool = False
    """Any certificate or host key is accepted. Such a server gets this login, and none of keyhaul's own."""
    is_tenants: bool = False
    """No credential of keyhaul's own is added to it."""
    hints: tuple[tuple[str, str], ...] = ()
    """Patterns in git's complaint, each with what the giver of this login can do about it."""
    app: "GitHubApp | None" = None
    proxy: Proxy | None = None
    """It could read or answer what passes it, so none of keyhaul's own credentials do."""

    @classmethod
    def from_secret(cls, entries: Mapping[str, bytes], proxy: Proxy | None = None) -> "Login":
        """By Flux's names for the entries, or Argo CD's."""

        def entry(*names: str) -> bytes:
            return next(filter(None, map(entries.get, names)), b"")

        app = None
        has_other = entry("password", "bearerToken", "identity", "sshPrivateKey")
        if entry("githubAppPrivateKey") or (entry("githubAppID").strip(b"0") and not has_other):
            from keyhaul.source.github_app import GitHubApp

            app = GitHubApp.from_secret(entries, proxy)
        return cls(
            *(entry("username"), entry("password"), entry("bearerToken")),
            *(entry("identity", "sshPrivateKey"), entry("known_hosts"), entry("ca.crt", "caFile")),
            *(entry("tls.crt", "tlsClientCertData"), entry("tls.key", "tlsClientCertKey")),
            app=app,
            proxy=proxy,
        )

    @property
    def stands_alone(self) -> bool:
        """Over HTTP, git gets nothing of the user's files and settings."""
        return self.is_unverified or self.is_tenants or self.proxy is not None

    def for_other_server(self) -> "Login | None":
        return Login(proxy=self.proxy) if self.proxy else None

    def with_token(self, url: GitUrl, seconds: float) -> "Login":
        """A GitHub App's current token becomes the password."""
        if self.app is None:
            return self
        if url.scheme not in ("http", "https"):
            raise InputError(f"a GitHub App logs in over HTTPS, and {url} is no such address")
        return replace(self, username=b"x-access-token", password=self.app.token(seconds).encode())

    def hint_for(self, complaint: Sequence[str]) -> str | None:
        return next((hint for pattern, hint in self.hints if re.search(pattern, "\n".join(complaint))), None)

    @contextmanager
    def given_to_git(self, url: GitUrl) -> Iterator[tuple[Variables, Settings]]:
        """For this URL alone. Keys are files of a private folder, which lasts as long as the block."""
        proxy_variables, proxy_settings, ssh_options = self._through_proxy(url)
        with ExitStack() as stack:

            def staged(data: bytes) -> str:
                write_file(file := stack.enter_context(private_folder()) / "login", data)
                return str(file)

            if url.scheme != "ssh":
                files = {
                    "GIT_SSL_CAINFO": self.authority and self.authority + b"\n" + _system_roots(),
                    "GIT_SSL_CERT": self.certificate,
                    "GIT_SSL_KEY": self.key,
                }
                variables, settings = self._over_http(url)
                if self.is_unverified:
                    variables |= {"GIT_SSL_NO_VERIFY": "true"}
                if self.stands_alone:
                    variables |= _NOTHING_OF_OURS | proxy_variables
                    settings = [("credential.helper", ""), *settings, *proxy_settings]
                yield variables | {name: staged(data) for name, data in files.items() if data}, settings
            elif self.identity or self.uses_own_keys:
                checks = _ANY_HOST if self.is_unverified and self.identity else _KNOWN_HOSTS_ONLY
                command = f"ssh {checks} -o BatchMode=yes -o UpdateHostKeys=no{ssh_options}"
                if self.identity:
                    command += " -F none -o IdentitiesOnly=yes -o IdentityAgent=none"
                    command += f" -i {shlex.quote(staged(self.openssh_key()))}"
                if self.known_hosts:
                    hosts = shlex.quote(f'UserKnownHostsFile="{staged(_clean(self.known_hosts))}"')
                    command += f" -o {hosts} -o GlobalKnownHostsFile={os.devnull}"
                yield {"GIT_SSH_COMMAND": command, "GIT_SSH_VARIANT": "ssh", **proxy_variables}, []
            elif self != Login():
                raise InputError(f"the Secret for {url} has no identity, which an SSH address needs")
            else:
                yield {}, []

    def _through_proxy(self, url: GitUrl) -> tuple[Variables, Settings, str]:
        """The last is options for ssh."""
        if self.proxy is None:
            return {}, [], ""
        if url.scheme in ("http", "https"):
            settings = [("http.proxy", self.proxy.with_login), ("http.proxyAuthMethod", "basic")]
            return dict.fromkeys(("NO_PROXY", "no_proxy", "GIT_HTTP_PROXY_AUTHMETHOD")), settings, ""
        if (url.scheme, self.proxy.scheme) != ("ssh", "socks5"):
            raise InputError(
                f"{url} cannot be reached through the proxy {self.proxy}",
                hint="use an HTTPS address, or for SSH a socks5:// proxy",
            )
        variables: Variables = {
            "KEYHAUL_SSH_PROXY": self.proxy.with_login,
            "KEYHAUL_SSH_HOST": url.host.strip("[]"),
            "KEYHAUL_SSH_PORT": str(url.port or 22),
            "SHELL": "/bin/sh",  # ssh starts the command with it
        }
        command = shlex.join([sys.executable, "-P", "-m", "keyhaul.source.tunnel"]).replace("%", "%%")
        return variables, [], f" -o ProxyUseFdpass=yes -o {shlex.quote(f'ProxyCommand={command}')}"

    def _over_http(self, url: GitUrl) -> tuple[Variables, Settings]:
        # Both forms, since git ignores a setting that fits the URL less closely than an earlier one.
        no_headers = [("http.extraHeader", ""), (f"http.{url}.extraHeader", "")]
        if self.token and not self.password:
            header = f"Authorization: Bearer {_one_line(self.token, 'bearerToken')}"
            # After a redirect, git would send the header to the new server too.
            settings = [(f"http.{url}.extraHeader", header), (f"http.{url}.followRedirects", "false")]
            return {"GIT_ASKPASS": ""}, [("credential.helper", ""), *no_headers, *settings]
        if self.password or self.username:
            username, password = _one_line(self.username, "username"), _one_line(self.password, "password")
        elif self.identity:
            raise InputError(f"the Secret for {url} has an SSH identity, and the address is not for SSH")
        elif url.username:
            username, password, no_headers = url.username, url.password, []
        else:
            return {}, []
        return (
            {"KEYHAUL_GIT_USERNAME": username or "git", "KEYHAUL_GIT_PASSWORD": password},
            [("credential.helper", ""), (f"credential.{url.server}.helper", _HELPER), *no_headers],
        )

    def public_key(self) -> str:
        """The identity's, as a line of authorized_keys."""
        from cryptography.hazmat.primitives import serialization as formats

        public = self._private_key().public_key()
        return public.public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()

    def openssh_key(self) -> bytes:
        """Unlocked, and converted: Flux writes PKCS #8, which not every ssh reads."""
        from cryptography.hazmat.primitives import serialization as formats

        return self._private_key().private_bytes(
            formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()
        )

    def _private_key(self) -> "SSHPrivateKeyTypes":
        from cryptography.exceptions import UnsupportedAlgorithm
        from cryptography.hazmat.primitives import serialization as formats

        pem = _clean(self.identity)
        load = formats.load_ssh_private_key if b"OPENSSH" in pem else formats.load_pem_private_key
        with suppress(TypeError, ValueError, UnsupportedAlgorithm):
            try:
                key = load(pem, None)
            except TypeError:  # how cryptography says that it wants a passphrase
                key = load(pem, self.password.rstrip(b"\r\n") or None)
            # Raises for a kind of key that SSH does not have.
            key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
            return cast("SSHPrivateKeyTypes", key)
        raise InputError(
            "the Secret's identity is not an SSH private key, or its password does not unlock it"
        )


def for_known_hosts_only(ssh_command: str) -> str:
    """ssh takes the first value of an option, so ours go before the operator's where they can."""
    if program := re.match(r"\s*(?:\S*/)?ssh(?=\s|$)", ssh_command):
        return f"{program[0]} {_KNOWN_HOSTS_ONLY}{ssh_command[program.end() :]}"
    return f"{ssh_command} {_KNOWN_HOSTS_ONLY}"


def _system_roots() -> bytes:
    """git takes one file of authorities, and Flux adds a Secret's to the system's."""
    import ssl

    with suppress(OSError):
        return Path(ssl.get_default_verify_paths().cafile or os.devnull).read_bytes()
    return b""


def _clean(text: bytes) -> bytes:
    return text.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").strip() + b"\n"


def _one_line(value: bytes, name: str) -> str:
    value = value.removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    if re.search(rb"[\0\r\n]", value) or len(value) > 2**16:
        raise InputError(f"the Secret's {name} is not one line of text")
    return os.fsdecode(value)
