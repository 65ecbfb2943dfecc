"""A plain MQTT client, as an integrator would write one."""

import contextlib
import json
import threading

from paho.mqtt.client import Client, topic_matches_sub
from paho.mqtt.enums import CallbackAPIVersion

from tests.support.programs import wait_until

ROOT = "podcourier/v1"


def stop_client(client):
    client.disconnect()
    with contextlib.suppress(AttributeError):  # paho raises it if its thread ends just before it is joined.
        client.loop_stop()


class Subscriber:
    def __init__(self, port, *filters):
        self.messages = []
        self._answered = threading.Event()
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.on_message = lambda _, __, message: self.messages.append(message)
        client.on_unsubscribe = lambda *_: self._answered.set()
        client.connect("127.0.0.1", port)
        client.loop_start()
        for each in filters:
            client.subscribe(each)
        self.catch_up()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        stop_client(self._client)

    def catch_up(self):
        """The broker answers a request behind all that it already had for us."""
        self._answered.clear()
        self._client.unsubscribe("nothing")
        assert self._answered.wait(60)

    def publish(self, topic, payload, retain=False):
        self._client.publish(
            topic, json.dumps(payload) if isinstance(payload, dict) else payload, retain=retain
        )

    def wait_for_more(self, count):
        enough = len(self.messages) + count
        wait_until(lambda: len(self.messages) >= enough, what=f"{count} more messages")

    def view(self):
        """The last JSON on each topic, less the topics that were emptied."""
        last = {message.topic: message.payload for message in list(self.messages)}
        return {topic: json.loads(payload) for topic, payload in last.items() if payload}


def retained(port, topic_filter):
    """What a new subscriber is given. The embedded broker adds what others have asked for."""
    with Subscriber(port, topic_filter) as subscriber:
        subscriber.messages = [
            each
            for each in subscriber.messages
            if each.retain and topic_matches_sub(topic_filter, each.topic)
        ]
        return subscriber.view()


def fed_pods(port, node):
    """The feed's restart count for each pod's name."""
    records = retained(port, f"{ROOT}/pods/{node}/#").values()
    return {each["Name"]: each["Status"]["containerStatuses"][0]["restartCount"] for each in records}
