"""Access control and security headers."""

import hmac
import logging

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from podcourier.cloud.web.api import error_response
from podcourier.cloud.web.settings import TOKEN_VARIABLE, WebSettings, is_loopback, read_token
from podcourier.errors import PodcourierError
from podcourier.logs import FaultLog

_HEADERS = {
    # Trusted Types make the browser itself refuse innerHTML, so a site's text cannot become markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Server": "podcourier",
}


def _is_public(request: web.Request) -> bool:
    """The page's own files and the health checks, which hold no fleet data."""
    resource = request.match_info.route.resource
    return resource is not None and resource.name in ("page", "static", "healthz", "readyz")


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if _is_public(request) else "no-store"


def _is_loopback_header(host_header: str) -> bool:
    host = host_header if host_header.endswith("]") else host_header.rsplit(":", 1)[0]
    return is_loopback(host.strip("[]"))


def _has_token(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given.strip(), token)


def access_middleware(settings: WebSettings) -> Middleware:
    fault = FaultLog(logging.getLogger(__name__))

    def is_allowed(request: web.Request, token: str) -> bool:
        """While the token's file is missing or bad nobody is allowed, since emptying it may be meant to revoke."""
        if settings.token_file:
            try:
                token = read_token(settings.token_file)
            except PodcourierError as error:
                fault.report(f"The dashboard refuses everyone until {settings.token_file} is mended. {error}")
                return False
            fault.clear("the dashboard's token is read again")
        return _has_token(request, token)

    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        if _is_public(request):
            return await handler(request)
        if settings.token is not None and not is_allowed(request, settings.token):
            message = "This needs the dashboard's token. Send it as `Authorization: Bearer TOKEN`."
            return error_response(401, message, {"WWW-Authenticate": "Bearer"})
        # DNS rebinding: any web page can point its own host name at 127.0.0.1, and could then read the API.
        if settings.token is None and not _is_loopback_header(request.headers.get("Host", "localhost")):
            return error_response(
                403,
                "Without a token the dashboard answers only as localhost or 127.0.0.1. "
                f"To reach it by another name, give --http-token-file or set {TOKEN_VARIABLE}.",
            )
        return await handler(request)

    return check_access
