import logging

import keyhaul
from tests.support.key_services import STATIC
from tests.support.sops import PLAIN


def test_a_program_keeps_its_own_log_of_a_library_and_gets_no_data_key(
    with_kms, tmp_path, monkeypatch, caplog
):
    (file := tmp_path / "file.yaml").write_bytes(with_kms())
    for name, value in STATIC.items():
        monkeypatch.setenv(name, value)
    caplog.set_level(logging.NOTSET)
    assert keyhaul.decrypt(file) == PLAIN
    logging.getLogger("botocore.parsers").debug("the program's own")
    logged = [each.getMessage() for each in caplog.records if each.name.startswith(("botocore", "urllib3"))]
    assert logged == ["the program's own"]
