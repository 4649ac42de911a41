"""TLS settings from PEM in memory. OpenSSL reads a private key only from a file, so it gets a pipe."""

import ssl

from keyhaul.errors import SetupError
from keyhaul.programs.process import piped


def tls_context(
    authority: bytes | None,
    certificate: bytes | None,
    key: bytes | None,
    *,
    verify: bool = True,
    with_system_roots: bool = False,
) -> ssl.SSLContext:
    """An `authority` takes the place of the system's roots, unless they are asked for too."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as Go does, trust an intermediate authority
    try:
        if not verify:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif authority:
            context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
        if verify and (with_system_roots or not authority):
            context.load_default_certs()
        if certificate and key:
            with piped(certificate) as chain, piped(key) as private:
                context.load_cert_chain(f"/dev/fd/{chain}", f"/dev/fd/{private}", password="")
    except (OSError, ValueError) as error:
        is_mismatch = getattr(error, "reason", None) == "KEY_VALUES_MISMATCH"
        why = "the key is not that of the certificate" if is_mismatch else "it is not valid, unencrypted PEM"
        raise SetupError(f"a certificate or key cannot be used: {why}") from None
    return context
