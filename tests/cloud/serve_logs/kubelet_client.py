"""The real log server on a free port, asked as an API server asks a kubelet."""

import ssl
from contextlib import closing, contextmanager
from http.client import HTTPSConnection
from urllib.parse import urlencode

from podcourier.cloud.forward.plan.names import dns_label, mirror_name
from podcourier.cloud.serve_logs.server import serving_logs
from podcourier.cloud.serve_logs.settings import LogServerSettings
from tests.support.network.ports import free_port


class KubeletClient:
    def __init__(self, port):
        self.port = port
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE

    def ask(self, path, method="GET"):
        with closing(HTTPSConnection("127.0.0.1", self.port, context=self.tls, timeout=60)) as connection:
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def ask_for(self, pod, node="shop", at_site="default", namespace="podcourier", container="app", **query):
        mirror = mirror_name(node, at_site, pod)
        return self.ask(f"/containerLogs/{namespace}/{mirror}/{dns_label(container)}?{urlencode(query)}")

    def logs(self, pod, **details):
        status, text = self.ask_for(pod, **details)
        assert status == 200, text
        return text


@contextmanager
def log_server(db, forwarding=None, **files):
    client = KubeletClient(free_port())
    with serving_logs(LogServerSettings("127.0.0.1", client.port, **files), db, forwarding):
        yield client
