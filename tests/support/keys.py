"""Throwaway age keys, and encryption by the real sops."""

from dataclasses import dataclass
from pathlib import Path

from tests.support.tools import call

SECRET_DATA = ("--encrypted-regex", "^(data|stringData)$")


@dataclass(frozen=True)
class AgeKey:
    file: Path
    recipient: str

    @classmethod
    def generate(cls, file: Path, *options: str) -> "AgeKey":
        call("age-keygen", *options, "-o", file)
        return cls(file, call("age-keygen", "-y", file).decode().strip())

    def encrypt(self, content: str | bytes, name: str = "file.yaml", *options: str) -> bytes:
        """The name chooses the format, as it does for sops. The plaintext never touches the disk."""
        data = content.encode() if isinstance(content, str) else content
        arguments = ("--age", self.recipient, "--filename-override", name, *options)
        return call("sops", "encrypt", *arguments, stdin=data, cwd=self.file.parent)
