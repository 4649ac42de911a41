"""What makes key services fast, told by counting calls."""

import sys
import threading

import pytest

from keyhaul.errors import NoKeyError
from keyhaul.secrets.keys import cache, opening
from keyhaul.secrets.keys.keyring import Keyring
from keyhaul.secrets.keys.provider import Cause, KeyMissError
from keyhaul.secrets.keys.services import CALLS_AT_ONCE, renewing
from tests.support.aws import STATIC, refusal, signer
from tests.support.command import keyhaul
from tests.support.key_services import copies, miss_of, open_all
from tests.support.pgp import gnupg_home
from tests.support.sops import PLAIN, decrypt, failure, open_with
from tests.support.stand_in import SILENCE
from tests.support.tools import call


@pytest.fixture(autouse=True)
def credentials(setenv):
    setenv(STATIC)


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine any key may dawdle, which would add calls."""
    monkeypatch.setattr(opening, "LOCAL_HEAD_START", 300)
    monkeypatch.setattr(opening, "REMOTE_HEAD_START", 300)


def test_a_local_key_spares_the_call(aws, with_kms, age_key, patient):
    encrypted = with_kms({"kms": [{"arn": aws.new_key()}], "age": [age_key.recipient]})
    assert decrypt(encrypted, age_key.file).data == PLAIN
    assert aws.requests == []


def test_two_kms_groups_of_three_open_the_file_with_no_pgp_key(aws, with_kms, monkeypatch, patient):
    with gnupg_home() as home, monkeypatch.context() as during:
        during.setenv("GNUPGHOME", str(home.path))
        pgp = {"pgp": [home.generate("absent").fingerprint]}
        encrypted = with_kms(pgp, *({"kms": [{"arn": aws.new_key()}]} for _ in range(2)), threshold=2)
    file = decrypt(encrypted)
    assert file.data == PLAIN
    assert [use.provider for use in file.decryptions[0].keys] == ["kms", "kms"]
    assert len(aws.requests) == 2


def test_work_stops_at_the_threshold(aws, with_kms, patient):
    groups = [{"kms": [{"arn": aws.new_key()}, {"arn": aws.new_key()}]} for _ in range(3)]
    assert decrypt(with_kms(*groups, threshold=2)).data == PLAIN
    assert len(aws.requests) == 2


def test_calls_run_side_by_side_up_to_the_bound(aws, with_kms, repo):
    repo.write(copies(with_kms(), 2 * CALLS_AT_ONCE))
    together = threading.Barrier(CALLS_AT_ONCE, timeout=60)
    aws.fault = lambda _: together.wait() and None
    assert open_all(Keyring(attempt_seconds=120), repo) == [PLAIN] * 2 * CALLS_AT_ONCE
    assert aws.most_at_once == CALLS_AT_ONCE


def test_throttled_calls_are_made_again(aws, with_kms, repo):
    repo.write(copies(with_kms(), 4))
    refusals = iter([refusal("ThrottlingException")] * 10)
    aws.fault = lambda _: next(refusals, None)
    assert open_all(Keyring(), repo) == [PLAIN] * 4
    assert len(aws.requests) == 14


def test_throttling_does_not_last_for_ever(aws, with_kms):
    encrypted = with_kms()
    aws.fault = lambda _: refusal("ThrottlingException")
    assert miss_of(encrypted, attempt_seconds=0.3).temporary


def test_a_second_pass_makes_no_call_until_the_lifetime_ends(aws, with_kms, repo, monkeypatch):
    repo.write(copies(with_kms(), 5))
    keyring = Keyring(cache_seconds=600)
    for _ in range(2):
        assert open_all(keyring, repo) == [PLAIN] * 5
        assert len(aws.requests) == 5
        keyring.new_pass()
    aws.fault = lambda _: refusal("AccessDeniedException")
    later = cache.monotonic() + 601
    monkeypatch.setattr(cache, "monotonic", lambda: later)
    assert all("may not decrypt" in error.details[0] for error in open_all(keyring, repo))


def test_a_cached_key_is_not_given_to_another_context(with_kms):
    encrypted, keyring = with_kms(context={"app": "shop"}), Keyring()
    assert open_with(keyring, encrypted).data == PLAIN
    assert "context" in failure(NoKeyError, open_with, keyring, encrypted.replace(b"app: shop", b"app: blog"))


def test_a_changed_key_file_empties_the_cache(age_key, tmp_path):
    encrypted, key = age_key.encrypt(PLAIN), tmp_path / "age.agekey"
    key.write_bytes(age_key.file.read_bytes())
    keyring = Keyring([tmp_path])
    assert open_with(keyring, encrypted).data == PLAIN
    key.unlink()
    keyring.new_pass()
    assert "no age identity" in failure(NoKeyError, open_with, keyring, encrypted)


def test_the_cache_is_bounded():
    small = cache.ExpiringCache(600, size=2)
    for key in (b"a", b"b", b"c"):
        small.put(key, key)
    assert [small.get(key) for key in (b"a", b"b", b"c")] == [b"a", b"b", None]


@pytest.mark.parametrize(
    ("answer", "tries"), [(SILENCE, 1), (refusal("KMSInternalException", status=500), 3)]
)
def test_an_outage_is_found_once_for_each_pass(aws, with_kms, answer, tries):
    files, keyring = list(copies(with_kms(), 10).values()), Keyring(attempt_seconds=2)
    aws.fault = lambda _: answer
    for data in files:
        with pytest.raises(NoKeyError) as caught:
            open_with(keyring, data)
        assert caught.value.temporary
    assert len(aws.requests) == tries
    aws.fault = lambda _: None
    keyring.new_pass()
    assert open_with(keyring, files[0]).data == PLAIN


def test_one_lost_request_is_no_outage(aws, with_kms, repo):
    repo.write(copies(with_kms(), 5))
    lost = iter([SILENCE])
    aws.fault = lambda _: next(lost, None)
    assert open_all(Keyring(attempt_seconds=2), repo) == [PLAIN] * 5


def test_a_silent_region_is_overtaken_and_then_tried_last(aws, with_kms, monkeypatch):
    encrypted = with_kms({"kms": [{"arn": aws.new_key(region)} for region in ("eu-west-1", "us-east-2")]})
    aws.fault = lambda request: signer(request)[1] == "eu-west-1" and SILENCE
    keyring = Keyring(attempt_seconds=3600)
    for data in copies(encrypted, 5).values():
        assert open_with(keyring, data).data == PLAIN
        monkeypatch.setattr(opening, "REMOTE_HEAD_START", 300)
    assert sum(signer(request)[1] == "eu-west-1" for request in aws.requests) == 1


def test_the_process_ends_while_a_call_is_stuck(aws, with_kms):
    encrypted = with_kms({"kms": [{"arn": aws.new_key(region)} for region in ("eu-west-1", "us-east-2")]})
    aws.fault = lambda request: signer(request)[1] == "eu-west-1" and SILENCE
    assert keyhaul("decrypt", "-", "--key-timeout=1h", stdin=encrypted).raw == PLAIN


def test_a_slow_step_says_what_it_waits_for(aws, with_kms):
    encrypted = with_kms()
    aws.fault = lambda _: SILENCE
    told = keyhaul("decrypt", "-", "--key-timeout=4s", stdin=encrypted, status=1).err
    assert "still waiting for AWS KMS in eu-west-1" in told
    assert "no answer within 4 s" in told


def test_a_credential_is_renewed_early_and_kept_if_that_fails(monkeypatch):
    outcomes = iter(["first", "second", None, None])

    def fetch():
        if value := next(outcomes):
            return value, 90
        raise KeyMissError("refused", cause=Cause.DENIED)

    def at(now):
        monkeypatch.setattr(renewing, "monotonic", lambda: now)
        return tokens.get(None, fetch)

    tokens = renewing.Renewing()
    assert [at(now) for now in (0, 59, 61, 125)] == ["first", "first", "second", "second"]
    with pytest.raises(KeyMissError):
        at(152)


def _decrypt_in_python(prelude, *arguments, stdin):
    script = f"import sys, os; {prelude}; from keyhaul.cli import main; main()"
    return call(
        "sh",
        "-c",
        '"$@" 2>&1; true',
        "sh",
        sys.executable,
        "-c",
        script,
        "decrypt",
        "-",
        *arguments,
        stdin=stdin,
    )


def test_an_age_file_imports_no_key_service(age_key):
    listing = "os._exit = lambda _: print(*sys.modules)"
    modules = (
        _decrypt_in_python(listing, "--keys", age_key.file, stdin=age_key.encrypt(PLAIN)).decode().split()
    )
    assert "keyhaul.secrets.keys.age" in modules
    assert {"botocore", "azure", "google.auth", "requests", "keyhaul.secrets.keys.remote"}.isdisjoint(modules)


def test_a_missing_library_gives_the_install_command(with_kms):
    told = _decrypt_in_python("sys.modules['botocore'] = None", stdin=with_kms())
    assert b"pip install 'keyhaul[aws]'" in told


@pytest.mark.parametrize("typed", ["sesame", "wrong"])
def test_many_files_at_once_ask_for_a_passphrase_once(sops, repo, typed):
    with gnupg_home() as home:
        key = home.generate("locked", passphrase="sesame")
        repo.write(copies(sops.encrypt(env=home.env, pgp=key.fingerprint), 6))
        asked = []
        with Keyring([key.file], lambda what: asked.append(what) or typed) as keyring:
            outcomes = open_all(keyring, repo)
    assert len(asked) == 1
    assert outcomes.count(PLAIN) == (6 if typed == "sesame" else 0)


def test_a_locked_pgp_key_does_not_hold_up_a_working_kms_key(aws, with_kms, monkeypatch):
    with gnupg_home() as home:
        monkeypatch.setenv("GNUPGHOME", str(home.path))
        locked = home.generate("locked", passphrase="unknown")
        file = decrypt(with_kms({"pgp": [locked.fingerprint], "kms": [{"arn": aws.new_key()}]}))
    assert (file.data, [use.provider for use in file.decryptions[0].keys]) == (PLAIN, ["kms"])
