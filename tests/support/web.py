"""The real HTTP server on a free port, and a client of it."""

import http.client
import json
from contextlib import closing, contextmanager
from typing import NamedTuple
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from podcourier.cloud.process.stats import Stats
from podcourier.cloud.web.server import serving
from podcourier.cloud.web.settings import WebSettings
from tests.support.network.ports import free_port, is_listening
from tests.support.programs import wait_until


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Client:
    def __init__(self, port=None):
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}/"

    def wait_until_served(self):
        wait_until(lambda: is_listening(self.port), what=self.url)

    def get(self, path, method="GET", **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def api(self, endpoint, **parameters):
        reply = self.get(f"/api/v1/{endpoint}?{urlencode(parameters, doseq=True)}")
        assert reply.status == 200, reply.text
        return reply.json

    def column(self, endpoint, key, **parameters):
        return [item[key] for item in self.api(endpoint, **parameters)["items"]]

    def metrics(self):
        """Each sample's value, by its name less `podcourier_` and its labels' values."""
        return {
            " ".join(
                [sample.name.removeprefix("podcourier_"), *filter(None, sample.labels.values())]
            ): sample.value
            for family in text_string_to_metric_families(self.get("/metrics").text)
            for sample in family.samples
        }


@contextmanager
def served(db, token=None, stats=None, port=None):
    client = Client(port)
    with serving(WebSettings("127.0.0.1", client.port, token), db, stats or Stats()):
        yield client
