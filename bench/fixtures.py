"""What the benchmarks run on."""

import os

from keyhaul.authoring.wrapping import Wrapper
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.sops.container import Format
from keyhaul.secrets.sops.encrypt import seal
from keyhaul.secrets.sops.recipients import Recipient
from keyhaul.yamlio.parse import parse_yaml
from keyhaul.yamlio.scalars import sops_dialect
from tests.support import cluster
from tests.support.command import keyhaul
from tests.support.keys import SECRET_DATA
from tests.support.manifests import secret
from tests.support.repository import Repository


class Cluster(cluster.Cluster):
    def sync(self, source, *options, **how):
        """In a new process. Tests fork theirs from one that has started, which would flatter a benchmark."""
        return keyhaul(*self.sync_arguments(source, *options), **how)


def clear_secrets(count):
    return {f"s-{n}.yaml": secret(f"s-{n}", user=f"user-{n}", password=f"password-{n}") for n in range(count)}


def encrypted_secrets(path, recipient, count, keys=()):
    """keyhaul seals them, since sops would take minutes."""
    repo = Repository(path)
    with Keyring(keys) as keyring:
        wrapper, groups = Wrapper(keyring), [[Recipient.recognise(recipient)]]
        for name, text in clear_secrets(count).items():
            data_key = os.urandom(32)
            block = wrapper.key_block(groups, 1, data_key) | {"encrypted_regex": SECRET_DATA[1]}
            repo.write({name: seal(Format.YAML, parse_yaml(text, sops_dialect), block, data_key)})
    repo.commit()
    return repo
