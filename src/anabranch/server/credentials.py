"""Who may call: the server's token, and a webhook's own credential."""

import base64
import binascii
import hmac
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from anabranch.model.errors import UsageError
from anabranch.model.webhook import Webhook
from anabranch.server.replies import Problem
from anabranch.server.site import Call
from anabranch.state import secret

TOLERANCE = 300
"""Seconds by which a signed timestamp may differ from our clock."""
_SCHEMES = {"basic": b"Basic", "bearer": b"Bearer"}


class Signature(NamedTuple):
    """Give `mac` the whole body, and then `check`."""

    mac: hmac.HMAC
    claimed: list[bytes]

    def check(self) -> None:
        digest = self.mac.digest()
        if not any(hmac.compare_digest(digest, each) for each in self.claimed):
            raise Problem(401, "The signature does not match the body.")


class Credential:
    def __init__(self, auth: str, value: bytes, header: str | None = None) -> None:
        self.auth, self._value = auth, value
        self.header = header or {
            "header": "X-API-Key",
            "hmac": "X-Hub-Signature-256",
            "standard": "webhook-signature",
            "stripe": "Stripe-Signature",
        }.get(auth, "Authorization")
        self._name = self.header.lower().encode()

    @classmethod
    def of(cls, flow: str, webhook: Webhook, secrets: Mapping[str, str] | None) -> "Credential":
        """A server that could not check a credential must not start."""
        if webhook.auth == "none":
            return cls("none", b"")
        whose = f"The webhook of {flow!r} needs the secret {webhook.secret}"
        previous = secret.source.set(secrets)
        try:
            text = secret.Secret(webhook.secret or "").reveal().strip()
        except secret.MissingSecret:
            text = ""
        finally:
            secret.source.reset(previous)
        if not (value := text.encode(errors="surrogateescape")):
            raise UsageError(f"{whose}, which is missing or empty. Set it in the environment.")
        if webhook.auth == "basic" and not value.partition(b":")[2]:
            raise UsageError(f"{whose} to be user:password.")
        if webhook.auth == "header-line":
            name, _, text = (each.strip() for each in text.partition(":"))
            if not (text and name.isascii() and name):
                raise UsageError(f"{whose} to be a header's line, as in X-API-Key: value.")
            secret.learn([text])
            return cls("header", text.encode(errors="surrogateescape"), name)
        if webhook.auth == "standard" and not (value := _base64(value.removeprefix(b"whsec_"))):
            raise UsageError(f"{whose} to be base64, with or without whsec_ before it.")
        return cls(webhook.auth, value, webhook.header)

    def check(self, call: Call) -> Signature | None:
        """All that the headers can show. A signature is left to check against the body."""
        given = call.headers.get(self._name, b"")
        if self.auth in ("hmac", "standard", "stripe"):
            return self._signature(call, given)
        if wanted := _SCHEMES.get(self.auth):
            scheme, _, given = given.partition(b" ")
            given = given.strip() if scheme.title() == wanted else b""
            given = _base64(given) if self.auth == "basic" else given
        if hmac.compare_digest(given, self._value) or self.auth == "none":
            return None
        challenge = {"www-authenticate": f'{wanted.decode()} realm="anabranch"'} if wanted else {}
        raise Problem(401, f"The credential in {self.header} is missing or wrong.", challenge)

    def _signature(self, call: Call, given: bytes) -> Signature:
        signed, stamp = b"", None
        if self.auth == "hmac":
            given = given.removeprefix(b"sha256=")
            claimed = [_hex(given) or _base64(given)]
        elif self.auth == "standard":
            claimed = [_base64(each[3:]) for each in given.split() if each.startswith(b"v1,")]
            stamp = call.headers.get(b"webhook-timestamp", b"")
            signed = b"%s.%s." % (call.headers.get(b"webhook-id", b""), stamp)
        else:
            pairs = [each.strip().partition(b"=")[::2] for each in given.split(b",")]
            claimed = [_hex(value) for name, value in pairs if name == b"v1"]
            stamp = dict(pairs).get(b"t", b"")
            signed = stamp + b"."
        if not any(claimed):
            raise Problem(401, f"The signature in {self.header} is missing or malformed.")
        if stamp is not None and not (
            stamp.isdigit() and abs(float(stamp) - call.site.now()) <= TOLERANCE
        ):
            raise Problem(401, f"The signature's timestamp is not within {TOLERANCE} s of now.")
        return Signature(hmac.new(self._value, signed, "sha256"), claimed)


def _base64(text: bytes) -> bytes:
    with suppress(binascii.Error):
        return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
    return b""


def _hex(text: bytes) -> bytes:
    with suppress(binascii.Error):
        return binascii.unhexlify(text)
    return b""
