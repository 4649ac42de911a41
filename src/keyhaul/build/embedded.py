"""Values of a Secret that are themselves SOPS files. Flux decrypts these too."""

import base64

from keyhaul.build.ciphertext import may_stay_encrypted
from keyhaul.build.context import Context
from keyhaul.build.formats import for_key
from keyhaul.errors import KeyhaulError
from keyhaul.model import SECRET, Manifest
from keyhaul.secrets.opener import Stored
from keyhaul.secrets.sops.container import parse_sops


def decrypt_embedded(context: Context, manifest: Manifest) -> None:
    if manifest.id.type != SECRET or may_stay_encrypted(manifest.body):
        return
    for field in ("data", "stringData"):
        values = manifest.body.get(field) or {}
        for key, value in values.items():
            try:
                plaintext = _plaintext(context, manifest, key, _content(field, value))
            except KeyhaulError as error:
                error.file, error.line, error.key_path = None, None, (field, key, *error.key_path)
                raise
            if plaintext is not None and field == "data":
                values[key] = base64.b64encode(plaintext).decode()
            elif plaintext is not None:
                values[key] = plaintext.decode(errors="surrogateescape")


def _content(field: str, value: object) -> bytes:
    text = str(value)
    try:
        return base64.b64decode(text) if field == "data" else text.encode(errors="surrogateescape")
    except ValueError:
        return b""


def _plaintext(context: Context, manifest: Manifest, key: str, content: bytes) -> bytes | None:
    if (sops := parse_sops(content, key)) is None:
        return None
    file = context.open_loose(Stored(f"{manifest.file} ({manifest.id}, {key})", content, (), sops))
    return for_key(file, key).data
