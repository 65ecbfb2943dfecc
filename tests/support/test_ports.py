import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.ports import PORTS, free_port, reserve
from tests.support.programs import ROOT


def test_a_port_whose_server_is_down_goes_to_no_other_test():
    port = free_port()
    elsewhere = [sys.executable, "-c", f"from tests.support.ports import reserve; print(reserve({port}))"]
    assert not reserve(port)
    assert subprocess.run(elsewhere, cwd=ROOT, capture_output=True, text=True).stdout == "False\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's setting")
def test_no_outgoing_connection_can_take_a_servers_port():
    first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    assert last < PORTS.start or first >= PORTS.stop, "move net.ipv4.ip_local_port_range out of these ports"
