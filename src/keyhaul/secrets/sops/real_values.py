"""Tells a secret from what stands in a Secret without being one."""

import re

from keyhaul.secrets.sops.envelope import MARKER

_REFERENCE = re.compile(
    r"\$\{[A-Za-z_][^{}\n]{0,200}\}|\$\([A-Za-z_][^()\n]{0,200}\)|\{\{[^{}]{1,500}\}\}|<(?:path|secret):[^<>]+>"
    r"|\A(?:\$[A-Z_][A-Z0-9_]*|<[^<>\n]+>|__\w+__|%\w+%|@\w+@|#\{\w+\}#?|(?:ref\+\w+|op)://.+|vault:\S+#\S+)\Z"
)
_DUMMY = re.compile(
    r"(?:please.?)?(?:change|replace|fill|set|update|override).?(?:me|this|it|in)(?:[\W_].*|\d*)"
    r"|(?:your|insert|replace.?with|placeholder|dummy|example)[-_ ].*|.*[-_ ]here"
    r"|placeholder|dummy|example|sample|fake|todo|tbd|fixme|redacted|unset|unused|none|null|empty|n/a"
    r"""|true|false|x{3,}|\W*|\{\s*"auths"\s*:\s*\{\s*\}\s*\}""",
    re.IGNORECASE,
)
_PUBLIC = re.compile(
    r"-----BEGIN (?:CERTIFICATE|X509 CRL|(?:\w+ )?PUBLIC KEY)[A-Z ]*-----[^-]*-----END [A-Z0-9 ]+-----"
    r"|^(?:\S+ )?(?:ssh-(?:rsa|ed25519|dss)|ecdsa-sha2-\w+) AAAA.*|^age1\w{58,}|^#.* .*",
    re.MULTILINE,
)
# Settings that share a Secret with a password, or that a tool reads only from a Secret.
_SETTING = re.compile(
    r"(?:.*[-_.])?(?:user(?:.?name)?|host(?:.?name)?|port|name(?:space)?|type|project|region|database|bucket"
    r"|enable\w*|insecure|tz|timezone|level|email|domain)",
    re.IGNORECASE,
)
_SETTING_VALUE = re.compile(r"[\w.@/+ -]{1,100}(?::\d+)?")
# One with a login, a query or a long step may be a credential, as a webhook's is.
_PLAIN_ADDRESS = re.compile(
    r"(?:\w+://(?:git@)?|git@[\w.-]+:)[\w.-]+(?::\d+)?(?:/(?>[a-z._-]+(?![^/])|[\w.-]{0,15}))*"
)
_SECRET_WORD = (
    r"(?:pass(?:w(?:or)?d|phrase)?|pwd|token|(?:api|access|private|secret.?access).?key|client.?secret)"
)
_SECRET_NAME = re.compile(rf"(?:.*[-_.]|.*[a-z](?=[A-Z]))?(?i:{_SECRET_WORD})|(?i:.*password)")
_ASSIGNMENT = rf"""(?<!proxy_){_SECRET_WORD}["']?[ \t]{{0,40}}[:=][ \t]{{0,40}}"""
_OPTION = rf"(?<![\w-])--(?!no-|ask-)(?:[a-z]{{1,20}}-){{0,3}}{_SECRET_WORD}[ \t]{{1,40}}(?![-<>|\\ \t])"
_HEADER = r"""authorization["']?:[ \t]{0,40}["']?(?:bearer|basic|token)[ \t]{1,40}"""
# The password of a URL, and that of a setting, a command's option or a request's header.
_CREDENTIAL = re.compile(
    r"://[^\s:/@]{0,200}:([^\s/@]{1,500})@"
    rf"""|(?:{_ASSIGNMENT}|{_OPTION}|{_HEADER})["']?([^\s"',;&]+)""",
    re.IGNORECASE,
)


def is_secret_name(key: str) -> bool:
    return len(key) < 200 and _SECRET_NAME.fullmatch(key) is not None


def is_reference(value: str) -> bool:
    """Something else fills it in, and no credential is written out beside that."""
    rest, references = _REFERENCE.subn("\0", value.strip())
    written = (in_url or in_setting for in_url, in_setting in _CREDENTIAL.findall(rest))
    return references > 0 and all(
        "\0" in each or each.startswith(("$", "/", "!")) or _DUMMY.fullmatch(each) for each in written
    )


def is_real(key: str, value: str) -> bool:
    value = value.strip().strip("\"'")
    return not (
        is_reference(value)
        or MARKER in value
        or value.startswith(("-----BEGIN PGP MESSAGE", "-----BEGIN AGE ENCRYPTED"))
        or _DUMMY.fullmatch(value)
        or (_SETTING.fullmatch(key) and _SETTING_VALUE.fullmatch(value))
        or _PLAIN_ADDRESS.fullmatch(value)
        or (
            _PUBLIC.search(value)
            and ("\n" in value or value[0] != "#")
            and not _PUBLIC.sub("", value).strip()
        )
    )


def credentials_in(text: str) -> list[str]:
    """The passwords of its URLs and of its settings."""
    return [in_url or in_setting for in_url, in_setting in _CREDENTIAL.findall(text)]


def without_public_keys(text: str) -> str:
    return _PUBLIC.sub("", text) if "\n" in text else text
