"""Starting a Viser server that fails aloud, and that other web pages cannot drive.

Any page in the user's browser may open a socket to a local port, so listening on this machine
alone keeps no web site out. The browser says in the `Origin` header which page is asking.
"""

import contextlib
import http
import ipaddress
import socket
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any
from urllib.parse import urlsplit

__all__ = ["start_server"]

_PORTS_TO_TRY = 100
_starting = threading.Lock()


def start_server(host: str, port: int, origins: Collection[str], allow_sharing: bool) -> Any:
    """On `port`, or the next free one. `origins` are those of the foreign pages to let in."""
    import viser
    from viser._messages import ShareUrlRequest

    allowed = {origin.lower().rstrip("/") for origin in origins}

    class Server(viser.ViserServer):
        def request_share_url(self, verbose: bool = True) -> str | None:
            """The page at a share link is the user's own."""
            if url := super().request_share_url(verbose):
                allowed.add(url.lower().rstrip("/"))
            return url

    with _guarding(lambda headers: _is_welcome(headers, host, allowed)) as is_guarded:
        server = Server(host, _free_port(host, port), "soromox", verbose=False)
    if not is_guarded.is_set():
        server.stop()
        raise RuntimeError(f"Other web pages cannot be kept out of Viser {viser.__version__}.")
    if not allow_sharing:
        server._websock_server.unregister_handler(ShareUrlRequest)
    return server


@contextlib.contextmanager
def _guarding(is_welcome: Callable[[Any], bool]) -> Iterator[threading.Event]:
    """A server that starts in this block judges each request by its headers, and sets the event.

    Viser has no hook for the handshake, and a guard that was added later would leave a moment
    without one. So the function that Viser calls to listen is wrapped for as long as it starts.
    """
    import websockets.asyncio.server

    library: Any = websockets.asyncio.server
    is_guarded = threading.Event()

    def guarded_serve(*args: Any, process_request: Callable, **options: Any) -> Any:
        def guard(connection: Any, request: Any) -> Any:
            if is_welcome(request.headers):
                return process_request(connection, request)
            return connection.respond(http.HTTPStatus.FORBIDDEN, "Not in `allowed_origins`.\n")

        is_guarded.set()
        return serve(*args, process_request=guard, **options)

    with _starting:
        serve, library.serve = library.serve, guarded_serve
        try:
            yield is_guarded
        finally:
            library.serve = serve


def _free_port(host: str, port: int) -> int:
    """Viser would wait for ever on an address that it cannot listen on."""
    try:
        found = socket.getaddrinfo(
            host or None, 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
    except (OSError, UnicodeError) as error:
        raise _cannot_listen(host, port, error) from None
    for candidate in range(port, min(port + _PORTS_TO_TRY, 2**16)):
        try:
            # A name such as localhost may also stand for an IPv6 address that is switched off.
            family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
            socket.create_server((address[0], candidate, *address[2:]), family=family).close()
            return candidate
        except OSError as error:
            refusal = error
    raise _cannot_listen(host, port, refusal)


def _cannot_listen(host: str, port: int, cause: Exception) -> OSError:
    return OSError(
        f"The viewer cannot listen on `host` {host!r}, at `port` {port} or the next ones: {cause}. "
        "The host must be an address of this machine, such as '127.0.0.1'."
    )


def _is_welcome(headers: Any, host: str, allowed: Collection[str]) -> bool:
    """A program that is no browser sends no origin."""
    origins = [origin.lower() for origin in headers.get_all("Origin")]
    if "*" in allowed or all(origin in allowed for origin in origins):
        return True
    own = [
        f"{scheme}://{x.lower()}" for x in headers.get_all("Host") for scheme in ("http", "https")
    ]
    return len(origins) == 1 and origins[0] in own and _is_this_machine(origins[0], host)


def _is_this_machine(origin: str, host: str) -> bool:
    """A foreign site can point a name of its own at this machine, but it cannot own an address."""
    try:
        name, machine = urlsplit(origin).hostname or "", socket.gethostname().lower()
        if name not in ("localhost", host.lower(), machine, f"{machine}.local"):
            ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
