"""Talking to a Label Studio server."""

import json
import os
import re
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from planner.support.errors import PlannerError, Unavailable

TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"
TIMEOUT_SECONDS = 120  # a page of tasks can take a minute on a busy server


class _NoRedirects(HTTPRedirectHandler):
    """urllib would send the token on to wherever a redirect points."""

    def redirect_request(self, *_: Any) -> None:
        return None


class Server:
    """Label Studio's API. No message quotes a reply, since that could hold the token."""

    def __init__(self, url: str) -> None:
        if not re.fullmatch(r"(?a)https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?(/[\w./~%-]*)?", str(url)):
            raise PlannerError(
                "url must be the server's address, such as https://labels.example.org, "
                "with no password or query in it."
            )
        self.url = url.rstrip("/")
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        self._access = ""
        if not re.fullmatch(r"[!-~]+", self._token):
            raise PlannerError(f"Set {TOKEN_VARIABLE} to a token from Account & Settings in Label Studio.")
        local = urlsplit(url).hostname in ("localhost", "127.0.0.1", "::1")
        self._opener = build_opener(_NoRedirects, ProxyHandler({} if local else None))

    def call(self, method: str, path: str, body: Any = None, *, may_be_gone: bool = False) -> dict[str, Any]:
        status, reply = self._send(method, path, body, self._authorization())
        if status == HTTPStatus.UNAUTHORIZED and self._access:  # it lasts five minutes
            self._access = ""
            status, reply = self._send(method, path, body, self._authorization())
        return {} if status == HTTPStatus.NOT_FOUND and may_be_gone else self._parsed(status, reply, path)

    def stranger(self) -> PlannerError:
        return PlannerError(f"{self.url} does not answer as Label Studio 1.23 does. Check the address.")

    def _authorization(self) -> dict[str, str]:
        """A legacy token is sent as it is. A personal access token is a JWT, which buys short-lived ones."""
        if self._token.count(".") != 2:
            return {"Authorization": f"Token {self._token}"}
        if not self._access:
            path = "token/refresh/"
            access = self._parsed(*self._send("POST", path, {"refresh": self._token}, {}), path).get("access")
            if not re.fullmatch(r"[!-~]+", str(access or "")):
                raise self.stranger()
            self._access = str(access)
        return {"Authorization": f"Bearer {self._access}"}

    def _send(self, method: str, path: str, body: Any, headers: dict[str, str]) -> tuple[int, bytes]:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", **headers}
        try:
            request = Request(f"{self.url}/api/{path}", data, headers, method=method)
            with self._opener.open(request, timeout=TIMEOUT_SECONDS) as reply:
                return reply.status, reply.read()
        except HTTPError as refusal:
            refusal.close()
            return refusal.code, b""
        except (OSError, HTTPException, UnicodeError) as error:
            reason = getattr(error, "reason", error) if isinstance(error, OSError) else type(error).__name__
            raise Unavailable(f"Cannot reach {self.url}: {reason}.") from None

    def _parsed(self, status: int, reply: bytes, path: str) -> dict[str, Any]:
        said = f"{self.url} answered {status} to /api/{path.partition('?')[0]}"
        if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise Unavailable(f"{said}. Try again later.")
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise PlannerError(
                f"{said}. Set {TOKEN_VARIABLE} to a current token of someone who can edit this project. "
                "A legacy token works only if the organization has enabled them."
            )
        if status >= HTTPStatus.BAD_REQUEST:
            raise PlannerError(f"{said}. Check the project's number, and give the server's address alone.")
        if status >= HTTPStatus.MULTIPLE_CHOICES:
            raise PlannerError(
                f"{said}. Redirects are not followed, to keep the token safe: give the final address."
            )
        try:
            parsed = json.loads(reply)
        except (ValueError, RecursionError):
            raise self.stranger() from None
        if not isinstance(parsed, dict):
            raise self.stranger()
        return parsed
