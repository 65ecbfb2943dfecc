"""Images for a lab Docker host, which reaches no registry.

A stand-in holds this machine's build of the real program, and behaves as the official image does wherever
podcourier's files rely on it: users, paths, entry point, and the lack of a shell. Each function loads one
image into `host` and returns its name.
"""

import io
import os
import re
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.programs import ROOT, find_program
from tests.support.wheels import LARGE_DEPENDENCIES, installed_files, wheelhouse

_PATH = "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"
_MODULES = "/opt/modules"
_PYTHON_VARIABLES = f"ENV LANG=C.UTF-8 PYTHONPATH={_MODULES}"
# What the libraries in binary wheels may link to without bundling it.
_WHEEL_LIBRARIES = r"/(libstdc\+\+|libgcc_s|libz|libm|libdl|librt|libpthread|libresolv|libutil)\.so\.\d+$"

_MOSQUITTO_ENTRYPOINT = """#!/bin/sh
[ "$(id -u)" != 0 ] || chown -R mosquitto:mosquitto /mosquitto
exec "$@"
"""

_POSTGRES_ENTRYPOINT = """#!/bin/sh -e
if [ "$(id -u)" = 0 ]; then
  [ -z "$POSTGRES_PASSWORD_FILE" ] || POSTGRES_PASSWORD=$(cat "$POSTGRES_PASSWORD_FILE")
  export POSTGRES_PASSWORD
  exec /usr/local/bin/setpriv --reuid=postgres --regid=postgres --clear-groups "$0" "$@"
fi
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  echo "${POSTGRES_PASSWORD:?}" >/tmp/password
  initdb --username "$POSTGRES_USER" --pwfile /tmp/password --encoding UTF8 --no-sync
  echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
  echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
  echo "CREATE DATABASE $POSTGRES_USER" | postgres --single postgres
fi
exec "$@"
"""


def _output(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True).stdout


class _RootFileSystem:
    """A file keeps the path that it has on this machine, where its program will look for it."""

    def __init__(self, archive):
        self._archive = archive
        self._names = {"/"}
        self.folder("/tmp", mode=0o1777)
        self.write("/etc/nsswitch.conf", "hosts: files dns\n")
        # Even a Go program that needs no library may name the loader.
        self.copy(re.search(r"^\s*(/\S+) \(0x", _output("ldd", "/bin/sh"), re.MULTILINE)[1])

    def _add(self, path, content=None, **fields):
        path = os.path.normpath(path)
        if path in self._names:
            return
        self.folder(os.path.dirname(path))
        self._names.add(path)
        entry = tarfile.TarInfo(path.lstrip("/"))
        for name, value in ({"mode": 0o755, "size": len(content or b"")} | fields).items():
            setattr(entry, name, value)
        self._archive.addfile(entry, io.BytesIO(content or b""))

    def folder(self, path, owner=0, mode=0o755):
        self._add(path, type=tarfile.DIRTYPE, uid=owner, gid=owner, mode=mode)

    def link(self, path, target):
        self._add(path, type=tarfile.SYMTYPE, linkname=str(target))

    def write(self, path, text):
        self._add(path, text.encode())

    def copy(self, path, to=None):
        # Python trusts a cached module only while its source has the same time.
        self._add(to or path, Path(path).read_bytes(), mtime=int(Path(path).stat().st_mtime))

    def tree(self, top, without=()):
        for folder, subfolders, files in os.walk(top):
            subfolders[:] = [name for name in subfolders if not name.startswith(without)]
            for path in (Path(folder, name) for name in files if ".opt-" not in name):
                if path.is_file():
                    (self.binary if path.suffix == ".so" else self.copy)(path)

    def binary(self, path):
        for needed in (path, *re.findall(r"(/\S+) \(0x", _output("ldd", path))):
            self.copy(needed)

    def programs(self, *names):
        for name in names:
            real = Path(find_program(name)).resolve()
            self.binary(real)
            self.link(f"/usr/local/bin/{Path(name).name}", real)

    def shell(self, **users):
        self.copy(find_program("busybox"), to="/bin/busybox")
        for applet in _output(find_program("busybox"), "--list").split():
            self.link(f"/bin/{applet}", "busybox")
        users = {"root": 0, **users}.items()
        self.write("/etc/passwd", "".join(f"{name}:x:{uid}:{uid}::/:/bin/sh\n" for name, uid in users))
        self.write("/etc/group", "".join(f"{name}:x:{uid}:\n" for name, uid in users))


@contextmanager
def _importing(host, name, *instructions):
    with tempfile.NamedTemporaryFile(suffix=".tar") as file:
        with tarfile.open(file.name, "w") as archive:
            yield _RootFileSystem(archive)
        changes = [f"--change={instruction}" for instruction in (_PATH, *instructions)]
        host.cli("import", *changes, file.name, name)


def _add_wheelhouse(root):
    for wheel in wheelhouse().glob("*.whl"):
        root.copy(wheel, to=f"/wheels/{wheel.name}")
    root.write("/etc/pip.conf", "[global]\nno-index = true\nfind-links = /wheels\n")


def _add_python(root):
    root.shell()
    interpreter = Path(sys.executable).resolve()
    root.binary(interpreter)
    root.link("/usr/local/bin/python", interpreter)
    root.tree(sysconfig.get_path("stdlib"), without=("site-packages", "test", "config-", "idlelib"))
    for library in _output(find_program("ldconfig"), "--print-cache").split():
        if re.search(_WHEEL_LIBRARIES, library):
            root.copy(library)


def _add_package(root, package):
    for file in installed_files(package):
        root.copy(file.locate(), to=f"{_MODULES}/{file}")


def python_image(host, name="localhost/python:stand-in"):
    """For python:slim. Its pip finds podcourier's pinned dependencies with no network, and the large ones installed."""
    with _importing(host, name, _PYTHON_VARIABLES) as root:
        _add_python(root)
        for package in LARGE_DEPENDENCIES:
            _add_package(root, package)
        if bundled_pip := sysconfig.get_config_var("WHEEL_PKG_DIR"):
            root.tree(bundled_pip)
        root.programs("openssl")
        settings = _output(find_program("openssl"), "version", "-d").split('"')[1]
        root.copy(Path(settings, "openssl.cnf"))
        _add_wheelhouse(root)
    return name


def _add_installed(root, package):
    """Copy a package from the tests' own environment, with all that it requires."""
    _add_package(root, package)
    for required in map(Requirement, distribution(package).requires or ()):
        if not required.marker or required.marker.evaluate({"extra": ""}):
            _add_installed(root, required.name)


def podcourier_image(host, name="podcourier:local"):
    """For the Dockerfile's image, whose build takes minutes. It has that file's user, variables and entry point."""
    last_stage = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    instructions = re.findall(r"^(?:ENV|USER|VOLUME|ENTRYPOINT) .*", last_stage, re.MULTILINE)
    with _importing(host, name, _PYTHON_VARIABLES, *instructions) as root:
        _add_python(root)
        _add_installed(root, "podcourier")
        for folder in (ROOT / "migrations", ROOT / "schemas", ROOT / "services"):
            for path in filter(Path.is_file, folder.rglob("*")):
                root.copy(path, to=f"{_MODULES}/{path.relative_to(folder)}")
        root.write("/opt/podcourier/bin/podcourier", '#!/bin/sh\nexec python -m podcourier "$@"\n')
        root.folder("/var/lib/podcourier", owner=65532)
    return name


def mosquitto_image(host, name="localhost/mosquitto:stand-in"):
    """For eclipse-mosquitto:2.0: it starts as root, and the broker itself changes to user 1883."""
    command = 'CMD ["/usr/sbin/mosquitto", "-c", "/mosquitto/config/mosquitto.conf"]'
    volumes = 'VOLUME ["/mosquitto/data", "/mosquitto/log"]'
    with _importing(host, name, 'ENTRYPOINT ["/docker-entrypoint.sh"]', command, volumes) as root:
        root.shell(mosquitto=1883)
        root.programs("mosquitto", "mosquitto_pub", "mosquitto_sub", "mosquitto_passwd")
        root.link("/usr/sbin/mosquitto", "/usr/local/bin/mosquitto")
        for folder in ("", "config", "data", "log"):
            root.folder(f"/mosquitto/{folder}", owner=1883)
        root.write("/docker-entrypoint.sh", _MOSQUITTO_ENTRYPOINT)
    return name


def postgres_image(host, name="localhost/postgres:stand-in"):
    """For postgres:18: it reads POSTGRES_USER and POSTGRES_PASSWORD or its _FILE, and runs as user 999."""
    programs = Path(find_program("initdb")).resolve().parent
    instructions = [
        'ENTRYPOINT ["/docker-entrypoint.sh"]',
        'CMD ["postgres"]',
        "ENV PGDATA=/var/lib/postgresql/18/docker",
        "VOLUME /var/lib/postgresql",
    ]
    with _importing(host, name, *instructions) as root:
        root.shell(postgres=999)
        for program in ("postgres", "initdb", "psql", "pg_isready", "pg_dump", "pg_restore"):
            root.programs(programs / program)
        root.programs("setpriv")
        shared, modules = _output(programs / "pg_config", "--sharedir", "--pkglibdir").split()
        root.tree(shared, without=("terminfo", "man", "doc", "locale"))
        root.tree("/usr/share/zoneinfo")
        for module in ("plpgsql.so", "dict_snowball.so"):
            root.binary(Path(modules, module))
        for folder in ("/var/lib/postgresql", "/var/run/postgresql"):
            root.folder(folder, owner=999)
        root.write("/docker-entrypoint.sh", _POSTGRES_ENTRYPOINT)
    return name


def etcd_image(host, name="localhost/etcd:stand-in"):
    """For Kubernetes' etcd image: two programs, run as root, and no shell."""
    with _importing(host, name) as root:
        root.programs("etcd", "etcdctl")
    return name


def apiserver_image(host, name="localhost/kube-apiserver:stand-in"):
    """For Kubernetes' kube-apiserver image: no shell, and an entry point that is not the server."""
    with _importing(host, name, 'ENTRYPOINT ["/go-runner"]') as root:
        root.programs("kube-apiserver")
    return name
