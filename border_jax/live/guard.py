"""What the service refuses before it reads a request: strangers, web pages, and bodies that are too large."""

import hmac
import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BYTES = 4 * 2**20
_TOO_LARGE = 413, f"a body may have {MOST_BYTES // 2**20} MiB"


def is_loopback(host: str | None) -> bool:
    """Return whether that name or address can only mean this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


@dataclass
class Guard:
    """ASGI middleware. With a token, that alone admits a request, so that a proxy may pass on any `Host`.

    The app behind it gets the whole body each time that it asks.
    """

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope["method"], Headers(scope=scope))
        body, has_more = bytearray(), True
        while has_more and not refusal:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            body += message.get("body", b"")
            has_more = message.get("more_body", False)
            refusal = _TOO_LARGE if len(body) > MOST_BYTES else None  # A body in chunks has not said its size.
        if refusal:
            status, detail = refusal
            headers = {"Connection": "close"} | ({"WWW-Authenticate": "Bearer"} if status == 401 else {})
            return await JSONResponse({"detail": detail}, status, headers)(scope, receive, send)

        async def whole_body() -> Message:
            return {"type": "http.request", "body": bytes(body)}

        return await self.app(scope, whole_body, send)

    def _refusal(self, method: str, headers: Headers) -> tuple[int, str] | None:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self.token and not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self.token.encode())):
            return 401, "this needs the header `Authorization: Bearer TOKEN`"
        # A web page can reach loopback under a name of its own, and can post a form there without asking.
        if not (self.token or _names_this_machine(headers.get("host", ""))):
            return 403, "the Host should be localhost or a loopback address"
        if "origin" in headers and not self.token:
            return 403, "requests from web pages are refused"
        if method == "POST" and headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            return 415, "the body should be JSON, with the header `Content-Type: application/json`"
        return _TOO_LARGE if int(headers.get("content-length", 0)) > MOST_BYTES else None


def _names_this_machine(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False
