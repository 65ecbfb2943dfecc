"""Opens the listening socket for `--http`."""

import errno
import socket

from podcourier.errors import PodcourierError

_ADVICE = {
    errno.EADDRINUSE: "Stop the program that has the port, or choose another with --http.",
    errno.EACCES: "Choose a port above 1023 with --http.",
}


def http_url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def listen(host: str, port: int) -> socket.socket:
    advice = "Give --http an address of this machine, such as 127.0.0.1:8080."
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause, advice = str(error.strerror).partition(" (")[0], _ADVICE.get(error.errno or 0, advice)
    except TypeError:  # The socket module raises this for a host name that it cannot encode.
        cause = "That is not a host name"
    raise PodcourierError(f"Cannot serve {http_url(host, port)}: {cause}. {advice}")
