"""Real container hosts and edge nodes, each in namespaces of its own. See the scripts in tests/lab."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.network.ports import free_port
from tests.support.programs import LAB, PODCOURIER, Process, environment, wait_until
from tests.support.samples.files import save

IMAGE = "localhost/busybox:lab"
_CANNOT_RUN_HERE = 77
_POINTERS = ("DOCKER_HOST", "CONTAINER_HOST", "XDG_RUNTIME_DIR", "KUBECONFIG", "KUBERNETES_SERVICE_HOST")


class _Host:
    """A context manager. Its folder has a short path, since a socket's may have only 108 bytes."""

    script: str

    def __init__(self, *arguments, **variables):
        self._arguments, self._variables = arguments, environment(**variables)
        self.folder = Path(tempfile.mkdtemp(prefix="podcourier-host-"))
        try:
            self.up()
        except BaseException:
            self.remove()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.remove()

    def _command(self, verb, *arguments):
        return ["bash", str(LAB / self.script), verb, str(self.folder), *map(str, arguments)]

    def up(self):
        """After `down`, this is the host's reboot."""
        command = self._command("up", *self._arguments)
        done = subprocess.run(command, capture_output=True, text=True, env=self._variables)
        if done.returncode == _CANNOT_RUN_HERE:
            pytest.skip(done.stderr.strip())
        logs = {log.name: log.read_text(errors="replace")[-1500:] for log in self.folder.glob("*.log")}
        assert done.returncode == 0, f"{done.stderr}\n{logs}"

    def down(self):
        subprocess.run(self._command("down"), check=True, env=environment())

    def remove(self):
        self.down()
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, *command, check=True, timeout=120, env=None, **settings):
        """Run a command on the host to its end."""
        done = subprocess.run(
            self._command("exec", *command),
            capture_output=True,
            text=True,
            timeout=timeout,
            env=environment(**(env or {})),
            **settings,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def podcourier(self, *arguments, **settings):
        """Run `podcourier ARGUMENTS` on the host, with nothing that points to this machine's own runtimes."""
        self.run("sh", "-c", "[ ! -d /var/snap ] || mountpoint -q /var/snap || mount -t tmpfs none /var/snap")
        unset = [f"--unset={name}" for name in _POINTERS]
        return self.run("env", *unset, *PODCOURIER, *arguments, **settings)

    def start(self, command, log_path, **settings):
        """Start a command on the host in the background. It ends with the host at the latest."""
        return Process(self._command("exec", *command), log_path, **settings)


class DockerHost(_Host):
    """dockerd, or Podman's API service."""

    script = "docker-host.sh"

    def __init__(self, engine="docker"):
        self.engine = engine
        super().__init__(engine)
        self.socket = self.folder / "docker.sock"
        self.source = f"{engine}:{self.socket}"

    def cli(self, *arguments, **settings):
        """`docker ARGUMENTS` or `podman ARGUMENTS`; returns what it printed."""
        return self.run(self.engine, *arguments, **settings).stdout.strip()

    def remove_containers(self, *names):
        """By default all. Docker can fail to remove one whose files it is writing, as it does after an exit."""

        def left():
            listed = self.cli("ps", "--all", "--format={{.Names}}").split()
            return [name for name in listed if not names or name in names]

        def are_gone():
            if some := left():
                self.cli("rm", "--force", *some, check=False)
            return not left()

        wait_until(are_gone, 120)


class EdgeNode(_Host):
    """A standalone kubelet named edge-1, on containerd. The arguments are flags of the kubelet."""

    script = "edge-node.sh"

    def __init__(self, *kubelet_flags):
        super().__init__(*kubelet_flags, KUBELET_PORT=free_port())
        self.manifests = self.folder / "manifests"
        self.cri_socket = self.folder / "cri.sock"

    @property
    def kubelet_url(self):
        return (self.folder / "kubelet.url").read_text().strip()

    def stop_kubelet(self):
        """Its pods run on."""
        self.run("sh", "-c", "kill -KILL $(cat /run/kubelet.pid)")

    def start_kubelet(self):
        kubelet = 'kubelet --config=/var/lib/kubelet/config.yaml --node-ip=192.0.2.10 "$@"'
        script = f"{kubelet} >>{self.folder}/kubelet.log 2>&1 & echo $! >/run/kubelet.pid"
        self.run("sh", "-c", script, "sh", *self._arguments)

    def put_manifest(self, manifest):
        path = self.manifests / f"{manifest['metadata']['name']}.json"
        save(path, manifest)
        return path
