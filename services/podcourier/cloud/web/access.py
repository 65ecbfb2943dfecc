"""Who may read, and what a browser may do with the answer."""

import hmac

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from podcourier.cloud.web.api import refusal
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
    """The page's own files and the health checks, which say nothing of the fleet."""
    resource = request.match_info.route.resource
    return resource is not None and resource.name in ("page", "static", "healthz", "readyz")


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
    response.headers["Cache-Control"] = "no-cache" if _is_public(request) else "no-store"


def _names_loopback(host_header: str) -> bool:
    host = host_header if host_header.endswith("]") else host_header.rsplit(":", 1)[0]
    return is_loopback(host.strip("[]"))


def _bears(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and given.isascii() and hmac.compare_digest(given.strip(), token)


def guard(token: str | None) -> Middleware:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        if _is_public(request):
            return await handler(request)
        if token is not None and not _bears(request, token):
            words = "This needs the dashboard's token. Send it as `Authorization: Bearer TOKEN`."
            return refusal(401, words, {"WWW-Authenticate": "Bearer"})
        # Any web page can point a name of its own at 127.0.0.1, and would then read as we do.
        if token is None and not _names_loopback(request.headers.get("Host", "localhost")):
            return refusal(
                403,
                "Without a token the dashboard answers only as localhost or 127.0.0.1. "
                f"To reach it by another name, give --http-token-file or set {TOKEN_VARIABLE}.",
            )
        return await handler(request)

    return guarded
