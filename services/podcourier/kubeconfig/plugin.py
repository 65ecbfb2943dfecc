"""Credential plugins: programs that a kubeconfig names to get a token or a certificate."""

import base64
import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

from podcourier.errors import PodcourierError
from podcourier.kubeconfig.sections import Plugin, Section
from podcourier_schemas.times import parse_time

_PLUGIN_TIMEOUT_S = 60
_RENEW_EARLY_S = 10


class ExecCredential(Section):
    """The `status` of the ExecCredential that a plugin prints."""

    token: str = ""
    clientCertificateData: str = ""
    clientKeyData: str = ""
    expirationTimestamp: str = ""

    def is_current(self) -> bool:
        expiry = parse_time(self.expirationTimestamp)
        return expiry is None or time.time() < expiry.timestamp() - _RENEW_EARLY_S


def run_plugin(plugin: Plugin, folder: Path, server: str, ca_pem: str) -> ExecCredential:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.provideClusterInfo:
        spec["cluster"] = {
            "server": server,
            "certificate-authority-data": base64.b64encode(ca_pem.encode()).decode(),
        }
    request = json.dumps({"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec})
    program = folder / plugin.command if os.sep in plugin.command else plugin.command
    advice = " ".join(plugin.installHint.split()) or "Check that kubectl works with this kubeconfig."
    try:
        done = subprocess.run(
            [program, *plugin.args],
            env=os.environ | {v.name: v.value for v in plugin.env} | {"KUBERNETES_EXEC_INFO": request},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PLUGIN_TIMEOUT_S,
            check=True,
        )
        return ExecCredential.model_validate(json.loads(done.stdout)["status"])
    except OSError as error:
        cause = f"cannot be run: {error.strerror}"
    except subprocess.TimeoutExpired:
        cause = f"gave no answer in {_PLUGIN_TIMEOUT_S} s"
    except subprocess.CalledProcessError as error:
        last_line = error.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
        cause = f"failed with exit code {error.returncode}: {last_line}"
    except (ValueError, KeyError, TypeError):
        cause = "printed no ExecCredential"
    raise PodcourierError(f"The credential plugin {plugin.command} {cause.rstrip('.: ')}. {advice}")
