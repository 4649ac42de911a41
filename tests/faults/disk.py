"""Faults of the cache."""

import os
import subprocess
from contextlib import suppress

from tests.support.tools import call

_PAGE = 4096


def full(trial):
    """A small tmpfs where one can be mounted; elsewhere, a limit on the size of files."""
    mount = ("mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", trial.cache)
    is_mounted = subprocess.run(mount, capture_output=True).returncode == 0
    if is_mounted:
        trial.cleanup.callback(call, "umount", "--lazy", trial.cache)
    trial.begin()
    room, filler = trial.random.randrange(4), trial.cache / "filler"
    if trial.random.random() < 0.3:
        call("find", trial.cache, "-mindepth", "1", "-delete")
    trial.note(f"room: {room}, on a tmpfs: {is_mounted}")
    if is_mounted:
        with suppress(OSError):
            filler.write_bytes(bytes(2**20))
        os.truncate(filler, filler.stat().st_size - room * _PAGE)
    result = trial.sync(file_bytes=None if is_mounted else room * 512)
    filler.unlink(missing_ok=True)
    assert result.status in ((0, 1) if room else (1,))
    trial.survived(result)


def corrupt(trial, *patterns):
    """The sync that meets the damage may fail, if it leaves the way clear for the next."""
    trial.with_release |= patterns[0].startswith("charts")
    trial.begin()
    if trial.random.random() < 0.5:  # so that what is damaged is what the next fetch would not bring anyway
        trial.must_converge(trial.sync())
    file = trial.random.choice(sorted(trial.cache.glob(trial.random.choice(patterns)), key=os.path.getsize))
    data, how = file.read_bytes(), trial.random.choice(("flip", "cut", "empty", "garbage", "remove"))
    at = int(trial.random.random() * len(data))
    trial.note(f"{how} {file.relative_to(trial.cache)} at {at} of {len(data)}")
    file.unlink()
    damaged = {
        "flip": data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :],
        "cut": data[:at],
        "empty": b"",
        "garbage": trial.random.randbytes(len(data)),
    }
    if how in damaged:
        file.write_bytes(damaged[how])
    result = trial.sync()
    assert result.status in (0, 1)
    trial.survived(result)
