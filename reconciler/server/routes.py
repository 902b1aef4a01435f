"""The HTTP routes of `run`, on a thread of their own."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from importlib.resources import files

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from reconciler.controller.metrics import Metrics
from reconciler.controller.status_store import StatusStore
from reconciler.core import limits
from reconciler.core.names import is_loopback
from reconciler.core.problems import failure
from reconciler.kinds.runtime import Route
from reconciler.server.signatures import has_token, is_signed

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass(frozen=True)
class Routes:
    status: StatusStore
    metrics: Metrics
    is_alive: Callable[[], bool]
    pushed: Callable[[], None]
    webhook_secret: str
    page_token: str
    private_page: bool
    """Without a token there is no page."""
    loopback: bool

    def application(self) -> web.Application:
        app = web.Application(client_max_size=limits.REQUEST_BYTES)
        app.router.add_get("/healthz", self._healthz)
        app.router.add_get("/readyz", self._readyz)
        app.router.add_get("/metrics", self._metrics)
        for path, route in (each for runtime in self.status.runtimes for each in runtime.routes().items()):
            app.router.add_post(path, partial(_answer, route))
        app.router.add_get("/api/status", self._guarded(self._status))
        for path in _PAGE:
            app.router.add_get(path, self._guarded(self._page))
        if self.webhook_secret:
            app.router.add_post("/webhook", self._webhook)
        return app

    async def _healthz(self, _: web.Request) -> web.Response:
        return (
            web.Response(text="ok\n")
            if self.is_alive()
            else web.Response(status=503, text="the pass under way is stuck\n")
        )

    async def _readyz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n") if self.status.ready else web.Response(status=503, text="starting\n")

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(
            body=await asyncio.to_thread(self.metrics.text), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def _webhook(self, request: web.Request) -> web.Response:
        if not is_signed(request.headers, await _body(request), self.webhook_secret):
            raise web.HTTPUnauthorized(text="the signature does not match\n")
        self.pushed()
        return web.Response(status=202, text="fetching\n")

    async def _status(self, _: web.Request) -> web.Response:
        response = await asyncio.to_thread(lambda: web.json_response(self.status.document()))
        response.enable_compression()
        return response

    async def _page(self, request: web.Request) -> web.Response:
        name, content_type = _PAGE[request.path]
        return web.Response(
            text=(files(__package__) / "page" / name).read_text("utf-8"), content_type=content_type
        )

    def _guarded(self, handler: Handler) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            if self.page_token:
                if not has_token(request.headers.get("Authorization", ""), self.page_token):
                    challenge = {"WWW-Authenticate": 'Basic realm="reconciler"'}
                    raise web.HTTPUnauthorized(headers=challenge, text="give the token as the password\n")
            # Another site can point its own name at loopback, and read the page through a browser.
            elif self.private_page or (self.loopback and not is_loopback(request.url.host or "")):
                raise web.HTTPForbidden(text="the page needs RECONCILER_PAGE_TOKEN to be set\n")
            response = await handler(request)
            response.headers.update(_PAGE_HEADERS)
            return response

        return guarded


async def _answer(route: Route, request: web.Request) -> web.Response:
    status, answer = route(await _body(request))
    return web.json_response(answer, status=status)


async def _body(request: web.Request) -> bytes:
    if (request.content_length or 0) > limits.REQUEST_BYTES:
        raise web.HTTPRequestEntityTooLarge(limits.REQUEST_BYTES, request.content_length or 0)
    return await request.read()


class Server:
    def __init__(self, routes: Routes, host: str, port: int) -> None:
        self._loop = asyncio.new_event_loop()
        self._runner = web.AppRunner(
            routes.application(), access_log=None, shutdown_timeout=1, auto_decompress=False
        )
        self._loop.run_until_complete(self._runner.setup())
        try:
            self._loop.run_until_complete(web.TCPSite(self._runner, host, port).start())
        except OSError as error:
            raise failure(
                f"cannot listen on {host}:{port}: {error.strerror}", hint="choose another --listen"
            ) from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self._runner.addresses[0][1]}"
        threading.Thread(target=self._loop.run_forever, name="http", daemon=True).start()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
