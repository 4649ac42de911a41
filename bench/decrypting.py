"""Decrypting one file and 1,000, beside `sops decrypt`."""

from bench.fixtures import encrypted_secrets
from bench.timing import Comparison, Profile, Series, in_turn
from tests.support.command import keyhaul
from tests.support.keys import AgeKey
from tests.support.pgp import gnupg_home
from tests.support.tools import call

FILES = 1000
TWO_AT_A_TIME = "ls | xargs -n 1 -P 2 sops decrypt"


def measure(folder, rounds):
    key = AgeKey.generate(folder / "bench.agekey")
    repo, env = encrypted_secrets(folder / "age", key.recipient, FILES), {"SOPS_AGE_KEY_FILE": str(key.file)}
    yield _one(repo.path / "s-7.yaml", env, rounds)
    yield Profile("The same", ["decrypt", repo.path / "s-7.yaml", "--keys", key.file], rounds)
    yield _many("age", repo, key.file, env, rounds, 1 / 30)
    yield Profile("The same", ["render", repo.path, "--keys", key.file, "--show-secrets"], rounds)
    with gnupg_home() as home:
        pgp = home.generate("bench", "rsa4096")
        repo = encrypted_secrets(folder / "pgp", pgp.fingerprint, FILES, [pgp.file])
        yield _many("RSA-4096 OpenPGP", repo, pgp.file, home.env, min(rounds, 3), 1 / 3, peer_rounds=1)


def _one(file, env, rounds):
    def with_keyhaul():
        return keyhaul("decrypt", file, env=env).raw

    def with_sops():
        return call("sops", "decrypt", file, env=env)

    series = {with_keyhaul: Series("keyhaul decrypt"), with_sops: Series("sops decrypt")}
    for number in range(4 * rounds):
        for decrypt in in_turn(list(series), number):
            with series[decrypt].timed():
                assert b"password-7" in decrypt()
    return Comparison("Decrypting one age file", series[with_keyhaul], series[with_sops], at_most=4)


def _many(kind, repo, key_file, env, rounds, at_most, peer_rounds=None):
    """A loop that takes minutes evens out its own noise, so it needs fewer `peer_rounds`."""
    ours, theirs = Series("keyhaul render --show-secrets"), Series("sops decrypt, two at a time")
    contestants = [
        (ours, lambda: keyhaul("render", repo.path, "--keys", key_file, "--show-secrets").raw),
        (theirs, lambda: call("sh", "-c", TWO_AT_A_TIME, cwd=repo.path, env=env)),
    ]
    for number in range(rounds):
        for series, decrypt in in_turn(
            contestants if number < (peer_rounds or rounds) else contestants[:1], number
        ):
            with series.timed():
                assert decrypt().count(b"password-") == FILES
    return Comparison(f"Decrypting {FILES:,} {kind} files", ours, theirs, at_most)
