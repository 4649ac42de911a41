"""Sends one mail. It blocks, and no error quotes an address or an answer."""

from contextlib import closing, suppress
from dataclasses import dataclass

from keyhaul.errors import InputError, RejectedError, UnavailableError
from keyhaul.programs.outages import why_unreachable
from keyhaul.programs.tls import tls_context

_SECONDS = 15
_IMPLICIT_TLS = 465


@dataclass(frozen=True, kw_only=True, repr=False)
class Mail:
    host: str
    port: str
    username: str
    password: str
    verifies: bool
    sender: str
    recipients: tuple[str, ...]
    subject: str
    body: str
    is_html: bool


def send_mail(mail: Mail) -> None:
    import smtplib

    try:
        _send(mail)
    except ValueError:
        raise InputError("its port, login or an address is malformed") from None
    except smtplib.SMTPRecipientsRefused:
        raise RejectedError("the server refused the recipients") from None
    except smtplib.SMTPResponseException as error:
        kind = RejectedError if error.smtp_code >= 500 else UnavailableError
        raise kind(f"the server answered {error.smtp_code}") from None
    except OSError as error:
        raise UnavailableError(f"the mail was not sent: {why_unreachable(error)}") from None


def _send(mail: Mail) -> None:
    import smtplib
    from email.message import EmailMessage
    from email.utils import formatdate

    message = EmailMessage()
    message["From"], message["To"], message["Date"] = mail.sender, ", ".join(mail.recipients), formatdate()
    message["Subject"] = " ".join(mail.subject.split())
    message.set_content(mail.body, subtype="html" if mail.is_html else "plain", cte="quoted-printable")
    port, tls = int(mail.port), tls_context(None, None, None, verify=mail.verifies)
    is_private = port == _IMPLICIT_TLS
    server = (
        smtplib.SMTP_SSL(mail.host, port, "localhost", timeout=_SECONDS, context=tls)
        if is_private
        else smtplib.SMTP(mail.host, port, "localhost", timeout=_SECONDS)
    )
    with closing(server):
        server.ehlo_or_helo_if_needed()
        if not is_private and (is_private := server.has_extn("starttls")):
            server.starttls(context=tls)
        if mail.username:
            if not is_private:
                raise RejectedError("the server offers no TLS, so it is given no password")
            server.login(mail.username, mail.password)
        server.send_message(message)
        with suppress(OSError):  # the mail has been taken
            server.quit()
