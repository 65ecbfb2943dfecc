"""Opens the listening socket for `--http` or `--serve-logs`."""

import errno
import socket

from podcourier.errors import PodcourierError

_ADVICE = {
    errno.EADDRINUSE: "Stop the program that has the port, or choose another with {flag}.",
    errno.EACCES: "Choose a port above 1023 with {flag}.",
}


def http_url(host: str, port: int, scheme: str = "http") -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def listen(host: str, port: int, flag: str = "--http", scheme: str = "http") -> socket.socket:
    advice = "Give {flag} an address of this machine, such as 127.0.0.1:8080."
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause, advice = str(error.strerror).partition(" (")[0], _ADVICE.get(error.errno or 0, advice)
    except TypeError:  # The socket module raises this for a host name that it cannot encode.
        cause = "That is not a host name"
    raise PodcourierError(f"Cannot serve {http_url(host, port, scheme)}: {cause}. {advice.format(flag=flag)}")
