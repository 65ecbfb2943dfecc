"""Real servers on free loopback ports."""

import json
import os
import pwd
import secrets
import shutil
import signal
import ssl
import subprocess
import tempfile
import threading
from http.client import HTTPSConnection
from pathlib import Path
from select import select

import psycopg
import yaml

from tests.support.network.ports import free_port, is_listening
from tests.support.programs import LAB, Process, environment, find_program, wait_until


class Mosquitto:
    def __init__(self, folder, settings="allow_anonymous true"):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._config = Path(folder) / f"mosquitto-{self.port}.conf"
        user = pwd.getpwuid(os.geteuid()).pw_name
        self._config.write_text(
            f"user {user}\nset_tcp_nodelay true\nlistener {self.port} 127.0.0.1\n{settings}\n"
        )
        self.start()

    def start(self):
        self.process = Process([find_program("mosquitto"), "-c", self._config], f"{self._config}.log")
        wait_until(lambda: is_listening(self.port) or not self.process.running)
        assert self.process.running, self.process.log

    def kill(self):
        self.process.kill()

    def publish(self, topic, payload):
        """With Mosquitto's own client. The broker has the message when this returns."""
        command = [find_program("mosquitto_pub"), "-h", "127.0.0.1", "-p", str(self.port), "-q", "1"]
        subprocess.run([*command, "-t", topic, "-s" if payload else "-n"], input=payload, check=True)


class Postgres:
    """Postgres refuses to run as root, so root runs it in a user namespace, where it is nobody."""

    def __init__(self, parent=None):
        self._bin = Path(find_program("initdb")).resolve().parent
        self.folder = Path(tempfile.mkdtemp(prefix="podcourier-pg-", dir=parent))
        self.port = free_port()
        self._as_user = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
        initdb = [self._bin / "initdb", "-D", self.folder / "data", "-U", "postgres", "-A", "trust"]
        subprocess.run([*self._as_user, *initdb, "-E", "UTF8", "--no-sync"], check=True, capture_output=True)
        self.start()

    def url(self, name="postgres"):
        return f"postgres://postgres@127.0.0.1:{self.port}/{name}"

    def start(self):
        server = [self._bin / "postgres", "-D", self.folder / "data", "-p", self.port, "-k", self.folder]
        self.process = Process([*self._as_user, *server, "-h", "127.0.0.1"], self.folder / "log")
        wait_until(self._answers, what=f"Postgres; see {self.folder}/log")

    def _answers(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True

    def execute(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(self, copy_of="template1"):
        """Its URL. `copy_of` is a name or a URL."""
        name = f"test_{secrets.token_hex(4)}"
        self.execute(f"CREATE DATABASE {name} TEMPLATE {copy_of.rpartition('/')[2]}")
        return self.url(name)

    def drop_database(self, url):
        self.execute(f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")

    def crash(self):
        """An immediate shutdown: nothing is flushed, and the next start recovers from the log."""
        self.process.stop(signal.SIGQUIT)

    def remove(self):
        self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)


class ControlPlane:
    """etcd and kube-apiserver, and on request kube-controller-manager."""

    def __init__(self, folder, controllers=False, node_grace="50s"):
        for program in ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "openssl", "curl"):
            find_program(program)
        self.folder = Path(folder)
        self.kubeconfig = self.folder / "kubeconfig"
        self.port = free_port()
        self._variables = environment(
            NODE_GRACE=node_grace, ETCD_PORT=free_port(), PEER_PORT=free_port(), API_PORT=self.port
        )
        try:
            self._script("up", *(["--controllers"] if controllers else []))
        except subprocess.CalledProcessError:
            self._script("down")
            raise
        config = yaml.safe_load(self.kubeconfig.read_text())
        self.server = config["clusters"][0]["cluster"]["server"]
        self.authority = config["clusters"][0]["cluster"]["certificate-authority"]
        self.admin_token = config["users"][0]["user"]["token"]
        # One connection, since a handshake for each call would be most of these tests' time.
        self.tls = ssl.create_default_context(cafile=self.authority)
        self._connection = HTTPSConnection("127.0.0.1", self.port, context=self.tls)
        self._lock = threading.Lock()

    def _script(self, verb, *flags):
        command = ["bash", LAB / "control-plane.sh", verb, self.folder, *flags]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=self._variables)

    def stop_api(self):
        self._script("stop-api")

    def start_api(self):
        self._script("start-api")

    def down(self):
        self._connection.close()
        self._script("down")

    def call(self, method, path, body=None, accept="application/json"):
        """The answer, or None if there is no such object. Quicker than kubectl, for tests that poll."""
        headers = {
            "Authorization": f"Bearer {self.admin_token}",
            "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
            "Accept": accept,
        }
        data = None if body is None else json.dumps(body).encode()
        with self._lock:
            if self._connection.sock and select([self._connection.sock], [], [], 0)[0]:
                self._connection.close()  # The server has, on its side.
            self._connection.request(method, path, data, headers)
            answer = self._connection.getresponse()
            content = answer.read()
        if answer.status == 404 and method in ("GET", "DELETE"):
            return None
        assert answer.status < 300, content
        return json.loads(content)

    def kubectl(self, *arguments, input=None, check=True):
        command = [find_program("kubectl"), "--kubeconfig", self.kubeconfig]
        command += ["--cache-dir", self.folder / "cache"]
        done = subprocess.run([*command, *map(str, arguments)], input=input, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done.stdout
