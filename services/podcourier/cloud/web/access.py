"""Access control and security headers."""

import hmac

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from podcourier.cloud.web.api import error_response
from podcourier.cloud.web.settings import TOKEN_VARIABLE, is_loopback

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


def access_middleware(token: str | None) -> Middleware:
    @web.middleware
    async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
        if _is_public(request):
            return await handler(request)
        if token is not None and not _has_token(request, token):
            message = "This needs the dashboard's token. Send it as `Authorization: Bearer TOKEN`."
            return error_response(401, message, {"WWW-Authenticate": "Bearer"})
        # DNS rebinding: any web page can point its own host name at 127.0.0.1, and could then read the API.
        if token is None and not _is_loopback_header(request.headers.get("Host", "localhost")):
            return error_response(
                403,
                "Without a token the dashboard answers only as localhost or 127.0.0.1. "
                f"To reach it by another name, give --http-token-file or set {TOKEN_VARIABLE}.",
            )
        return await handler(request)

    return check_access
