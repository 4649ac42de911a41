"""Removing a recipient from many files, beside a loop of `sops updatekeys` and `sops rotate`."""

import json
from concurrent.futures import ThreadPoolExecutor

from bench.timing import Comparison, Series
from tests.support.command import keyhaul
from tests.support.keys import SECRET_DATA, AgeKey
from tests.support.manifests import secret
from tests.support.repository import Repository
from tests.support.tools import call

FILES = 1000
TARGET = 0.1


def measure(folder, rounds, count=FILES):
    stays, cluster, leaves = (AgeKey.generate(folder / f"{name}.agekey") for name in ("a", "b", "c"))
    everyone = AgeKey(stays.file, ",".join(key.recipient for key in (stays, cluster, leaves)))
    env = {"SOPS_AGE_KEY_FILE": str(stays.file)}

    def encrypted(name):
        return everyone.encrypt(secret(name, password=f"for {name}"), "file.yaml", *SECRET_DATA)

    with ThreadPoolExecutor(4) as pool:
        names = [f"secret-{number}" for number in range(count)]
        files = {f"{name}.yaml": data for name, data in zip(names, pool.map(encrypted, names), strict=True)}
    rules = {"creation_rules": [{"age": f"{stays.recipient},{cluster.recipient}"}]}
    repo = Repository(folder / "repo").write({**files, ".sops.yaml": json.dumps(rules)})
    repo.commit()

    def with_keyhaul():
        keyhaul("rekey", cwd=repo.path, env=env)

    def with_sops():
        for name in files:
            call("sops", "updatekeys", "-y", name, cwd=repo.path, env=env)
            call("sops", "rotate", "-i", name, cwd=repo.path, env=env)

    series = {with_keyhaul: Series("keyhaul rekey"), with_sops: Series("sops updatekeys and rotate, each")}
    # The loop is long enough to even out its own noise, so it runs once, between keyhaul's rounds.
    for rekey in [*[with_keyhaul] * (rounds // 2), with_sops, *[with_keyhaul] * (rounds - rounds // 2)]:
        repo.write(files)
        with series[rekey].timed():
            rekey()
        for name, old in files.items():
            new = (repo.path / name).read_bytes()
            assert leaves.recipient.encode() not in new
            assert not any(b"ENC[" in line and line in new for line in old.splitlines())
        last = call("sops", "decrypt", name, cwd=repo.path, env={"SOPS_AGE_KEY_FILE": str(cluster.file)})
        assert names[-1].encode() in last
    title = f"Removing one of three age recipients from {count:,} files"
    yield Comparison(title, series[with_keyhaul], series[with_sops], TARGET)
