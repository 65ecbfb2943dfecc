import socket

import pytest

from podcourier.errors import PodcourierError
from podcourier.link.embedded import HOST, embedded_broker


def test_a_port_in_use_is_named_with_the_cure():
    with socket.create_server((HOST, 0)) as taken:
        port = taken.getsockname()[1]
        expected = f"{HOST}:{port}: Address already in use. If a broker runs there"
        with pytest.raises(PodcourierError, match=expected), embedded_broker(port):
            pass
