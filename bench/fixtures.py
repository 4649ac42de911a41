"""What the benchmarks run on."""

import json
import os
import re
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from unittest import mock

from keyhaul.authoring.wrapping import Wrapper
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import sops_dialect
from tests.support import agent, cluster
from tests.support.cluster import connection_to
from tests.support.command import keyhaul
from tests.support.keys import SECRET_DATA
from tests.support.manifests import secret
from tests.support.repository import Repository


class Cluster(cluster.Cluster):
    def sync(self, source, *options, **how):
        """In a new process. Tests fork theirs from one that has started, which would flatter a benchmark."""
        return keyhaul(*self.sync_arguments(source, *options), **how)


class _Agent(agent.Agent):
    @cached_property
    def address(self):
        """Searching a long log for it would count towards each webhook's time."""
        return super().address


@contextmanager
def running_agent(*arguments, **how):
    with mock.patch.object(agent, "Agent", _Agent), agent.running_agent(*arguments, **how) as running:
        yield running


def clear_secrets(count):
    return {f"s-{n}.yaml": secret(f"s-{n}", user=f"user-{n}", password=f"password-{n}") for n in range(count)}


def sealed(files, recipient, keys=()):
    """keyhaul seals them, since sops would take minutes."""
    with Keyring(keys) as keyring:
        wrapper, groups = Wrapper(keyring), [[Recipient.recognise(recipient)]]

        def sealed_text(text):
            data_key = os.urandom(32)
            block = wrapper.key_block(groups, 1, data_key) | {"encrypted_regex": SECRET_DATA[1]}
            return seal(Format.YAML, parse_yaml(text, sops_dialect), block, data_key)

        return {name: sealed_text(text) for name, text in files.items()}


def encrypted_secrets(path, recipient, count, keys=()):
    repo = Repository(path).write(sealed(clear_secrets(count), recipient, keys))
    repo.commit()
    return repo


@contextmanager
def watching(cluster, path, query="", seconds=60):
    """Yields the events, which begin with each object as it is now. The watch is open before any timing."""
    with closing(connection_to(cluster.box)) as connection:
        connection.timeout = seconds
        headers = {"Authorization": f"Bearer {cluster.box.token}"}
        connection.request("GET", f"{path}?watch=1&resourceVersion=0&{query}", headers=headers)
        yield map(json.loads, connection.getresponse())


@contextmanager
def changes_to(cluster, plural, name, namespace=None, seconds=60):
    """Yields a function that waits for the object's next version."""
    path = cluster.path(plural, namespace=namespace)
    with watching(cluster, path, f"fieldSelector=metadata.name%3D{name}", seconds) as events:
        assert next(events)["type"] == "ADDED"

        def next_version():
            event = next(events)
            assert event["type"] == "MODIFIED", event
            return event["object"]

        yield next_version


def megabytes(pid, measure):
    """`VmRSS` is what is resident now, and `VmHWM` its peak."""
    return int(re.search(rf"{measure}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def processor_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
