from tests.support.key_services import aws, moto, only_loopback, setenv, sops, with_kms

__all__ = ["aws", "moto", "only_loopback", "setenv", "sops", "with_kms"]
