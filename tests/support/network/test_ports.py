import subprocess
import sys

from tests.support.network.ports import free_port, reserve
from tests.support.programs import ROOT


def test_a_port_whose_server_is_down_goes_to_no_other_test():
    port = free_port()
    elsewhere = [
        sys.executable,
        "-c",
        f"from tests.support.network.ports import reserve; print(reserve({port}))",
    ]
    assert not reserve(port)
    assert subprocess.run(elsewhere, cwd=ROOT, capture_output=True, text=True).stdout == "False\n"
