"""Git histories of SOPS files, made with no process for each version, and a plain model of a leaver."""

import base64
import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyrage
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from keyhaul.secrets.keys import shamir
from tests.support.repository import Repository
from tests.support.tools import call

START = 1_600_000_000
DAY = 86_400
_MODIFIED = "2020-01-01T00:00:00Z"


class Person:
    def __init__(self):
        self.identity = pyrage.x25519.Identity.generate()
        self.key = str(self.identity.to_public())

    def saved(self, file: Path) -> Path:
        file.write_text(f"{self.identity}\n")
        return file

    def wrap(self, secret: bytes) -> dict:
        lines = re.findall(".{1,64}", _base64(pyrage.encrypt(secret, [self.identity.to_public()])))
        armor = ["-----BEGIN AGE ENCRYPTED FILE-----", *lines, "-----END AGE ENCRYPTED FILE-----", ""]
        return {"recipient": self.key, "enc": "\n".join(armor)}


@dataclass(frozen=True)
class Lock:
    """A data key, wrapped for groups of people. Two of the groups open it, if there are several."""

    data_key: bytes
    block: dict

    @classmethod
    def of(cls, *groups, data_key=None):
        data_key = data_key or os.urandom(32)
        if len(groups) == 1:
            return cls(data_key, {"age": [each.wrap(data_key) for each in groups[0]]})
        shares = zip(groups, shamir.split(data_key, len(groups), 2), strict=True)
        lists = [{"age": [each.wrap(share) for each in group]} for group, share in shares]
        return cls(data_key, {"key_groups": lists, "shamir_threshold": 2})


@dataclass(frozen=True)
class Secret:
    """Its values by section and key, as they are before base64. With no lock it is in clear."""

    values: dict
    lock: Lock | None
    text: bytes = field(init=False)

    def __post_init__(self):
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "app"}}
        digest = hashlib.sha512(b"v1Secretapp")
        for (section, key), value in sorted(self.values.items()):
            stored = _base64(value.encode()) if section == "data" else value
            digest.update(stored.encode())
            sealed = self._sealed(stored, f"{section}:{key}:") if self.lock else stored
            body.setdefault(section, {})[key] = sealed
        if self.lock:
            mac = self._sealed(digest.hexdigest().upper(), _MODIFIED)
            settings = {"lastmodified": _MODIFIED, "encrypted_regex": "^(data|stringData)$"}
            body["sops"] = {**self.lock.block, **settings, "mac": mac, "version": "3.10.0"}
        object.__setattr__(self, "text", json.dumps(body, indent=1).encode())

    def _sealed(self, text, context):
        sealed = AESGCM(self.lock.data_key).encrypt(iv := os.urandom(32), text.encode(), context.encode())
        data, nonce, tag = map(_base64, (sealed[:-16], iv, sealed[-16:]))
        return f"ENC[AES256_GCM,data:{data},iv:{nonce},tag:{tag},type:str]"


def _base64(data):
    return base64.b64encode(data).decode()


class Commits:
    """One a day."""

    def __init__(self):
        self.trees: list[dict[str, bytes]] = []
        self._stream = []
        self._tips = {}

    def add(self, files: dict[str, bytes], branch="main", *, merges=None, message="Change"):
        parent = self._tips.get(branch, self._tips.get("main"))
        before = {} if parent is None else self.trees[parent - 1]
        self.trees.append(dict(files))
        self._tips[branch] = mark = len(self.trees)
        head = f"commit refs/heads/{branch}\nmark :{mark}\ncommitter A <a@b> {START + mark * DAY} +0000\n"
        head += f"data {len(message)}\n{message}\n" + (f"from :{parent}\n" if parent else "")
        head += f"merge :{self._tips[merges]}\n" if merges else ""
        self._stream += [head.encode(), *(f"D {path}\n".encode() for path in before if path not in files)]
        for path, data in files.items():
            if before.get(path) != data:
                self._stream.append(b"M 644 inline %s\ndata %d\n%s\n" % (path.encode(), len(data), data))
        return self

    def write(self, folder: Path) -> Repository:
        repo = Repository(folder)
        repo.git("init", "--quiet", "--initial-branch=main")
        call("git", "fast-import", "--quiet", stdin=b"".join(self._stream), cwd=folder)
        repo.git("reset", "--quiet", "--hard")
        return repo


def known_to(leaver: Person, versions: set[bytes]) -> set[str]:
    """Every value that the leaver's key decrypts, with each data key that it ever gave."""
    bodies, data_keys, known = [json.loads(each) for each in versions], set(), set()
    for block in (body["sops"] for body in bodies if "sops" in body):
        groups = (_unwrapped(leaver, group["age"]) for group in block.get("key_groups", [block]))
        if len(opened := list(filter(None, groups))) >= block.get("shamir_threshold", 1):
            data_keys.add(shamir.combine(opened) if "key_groups" in block else opened[0])
    for body in bodies:
        for section in ("data", "stringData"):
            for key, stored in body.get(section, {}).items():
                texts = _decrypted(stored, f"{section}:{key}:", data_keys) if "sops" in body else [stored]
                known.update(base64.b64decode(each).decode() if section == "data" else each for each in texts)
    return known


def _unwrapped(person, entries):
    for entry in entries:
        with suppress(pyrage.DecryptError):
            message = base64.b64decode("".join(entry["enc"].splitlines()[1:-1]))
            return pyrage.decrypt(message, [person.identity])
    return None


def _decrypted(envelope, context, data_keys):
    data, iv, tag = map(base64.b64decode, re.findall(r"(?:data|iv|tag):([^,]+)", envelope))
    for key in data_keys:
        with suppress(InvalidTag):
            yield AESGCM(key).decrypt(iv, data + tag, context.encode()).decode()


def random_history(chance, steps: int, owner: Person, leaver: Person) -> tuple[Commits, dict[str, Secret]]:
    """With the files of the last commit on main. The owner can open every version."""
    commits, branches, team = Commits(), {"main": {}}, _Team(chance, owner, leaver)
    for step in range(steps):
        branch = "main" if step in (0, steps - 1) else chance.choice(["main", "main", "one", "two"])
        files, merges = branches.setdefault(branch, dict(branches["main"])), None
        fresh = f"{chance.choice(['', 'apps/', 'apps/deep/'])}file-{step}.json"
        if (others := sorted(set(branches) - {branch})) and chance.random() < 0.1:
            merges = chance.choice(others)
            files.update({name: each for name, each in branches[merges].items() if chance.random() < 0.5})
            files[fresh] = team.new_file()  # in the merge alone
        else:
            team.change(files, fresh)
        commits.add({name: each.text for name, each in files.items()}, branch, merges=merges)
    return commits, branches["main"]


class _Team:
    def __init__(self, chance, owner, leaver):
        self._chance, self._used, self._locks = chance, [], []
        self._shapes = [[[owner]], [[owner, Person()]], [[owner, leaver]], [[owner, leaver], [owner]]]
        self._shapes.append([[leaver], [owner], [owner, leaver]])

    def _value(self):
        if self._used and self._chance.random() < 0.2:
            return self._chance.choice(self._used)
        self._used.append(f"canary{self._chance.getrandbits(48):012x}")
        return self._used[-1]

    def _spot(self):
        return self._chance.choice(["data", "stringData"]), self._chance.choice("abcd")

    def _lock(self, data_key=None):
        self._locks.append(
            Lock.of(*self._chance.choices(self._shapes, [6, 3, 2, 2, 1])[0], data_key=data_key)
        )
        return self._locks[-1]

    def new_file(self):
        is_copy = self._locks and self._chance.random() < 0.2
        lock = self._chance.choice(self._locks) if is_copy else self._lock()
        return Secret({self._spot(): self._value() for _ in range(3)}, lock)

    def change(self, files, fresh):
        choice = self._chance.choice
        if len(files) < 2 or self._chance.random() < 0.1:
            files[fresh] = self.new_file()
            return
        old = files.pop(path := choice(sorted(files)))
        copied = choice(sorted(files[choice(sorted(files))].values.values()))
        outcomes = {
            "edit": lambda: {
                path: replace(old, values=old.values | {choice(sorted(old.values)): self._value()})
            },
            "updatekeys": lambda: {path: replace(old, lock=self._lock(old.lock and old.lock.data_key))},
            "rotate": lambda: {path: replace(old, lock=self._lock())},
            "renew": lambda: {path: Secret({each: self._value() for each in old.values}, self._lock())},
            "clear": lambda: {path: replace(old, lock=None)},
            "copy": lambda: {path: replace(old, values=old.values | {self._spot(): copied})},
            "rename": lambda: {fresh: old},
            "delete": dict,
        }
        files.update(self._chance.choices(list(outcomes.values()), [3, 2, 2, 2, 1, 1, 1, 1])[0]())
