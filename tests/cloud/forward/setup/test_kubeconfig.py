"""Kubeconfigs as people have them, against a real API server."""

import asyncio
import json
import socket
import subprocess
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from select import select

import pytest
import yaml

from podcourier.cloud.forward.kube.client import Api
from podcourier.cloud.forward.plan.failures import ApiError
from podcourier.cloud.forward.plan.steps import Write
from podcourier.edge.sources.finding.default_paths import usual_kubeconfig
from podcourier.errors import PodcourierError
from podcourier.kubeconfig import load_access
from tests.support.programs import find_program, wait_for_value
from tests.support.samples.sites import record

ACCOUNT = "system:serviceaccount:podcourier-system:podcourier-cloud"
WHO_AM_I = Write("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, "who am I")
SECRET = "s3cr3t"


def user_of(access):
    async def ask():
        async with Api(access) as api:
            return (await api.write(WHO_AM_I))["status"]["userInfo"]["username"]

    return asyncio.run(ask())


def plugin(folder, script):
    (folder / "plugin").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "plugin").chmod(0o755)
    return {"command": "./plugin"}


def issuing(folder, **status):
    """A plugin that prints what is in a file, and counts its runs in another."""
    (folder / "issued").write_text(json.dumps({"kind": "ExecCredential", "status": status}))
    settings = {"args": [str(folder / "issued")], "env": [{"name": "RUNS", "value": str(folder / "runs")}]}
    return plugin(folder, 'echo "$KUBERNETES_EXEC_INFO" >> "$RUNS"; cat "$1"') | settings


@pytest.fixture
def config(tmp_path):
    return tmp_path / "config"


def test_a_token_may_be_given_in_any_of_the_usual_ways(cluster, config, tmp_path):
    (tmp_path / "token").write_text(f"\ufeff{cluster.token}\r\n")
    for user in [
        {"token": cluster.token},
        {"tokenFile": "token"},
        {"exec": issuing(tmp_path, token=cluster.token)},
        {"auth-provider": {"name": "oidc", "config": {"id-token": cluster.token}}},
        {"token": cluster.admin_token, "as": ACCOUNT},
    ]:
        assert user_of(load_access(cluster.write_kubeconfig(config, **user))) == ACCOUNT


def test_a_client_certificate_may_be_in_files_inline_or_from_a_plugin(cluster, config, tmp_path):
    certificate, key = tmp_path / "operator.crt", tmp_path / "operator.key"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=operator", "-keyout", key]
    signer = ["-CA", cluster.folder / "client-ca.crt", "-CAkey", cluster.folder / "sa.key"]
    subprocess.run([find_program("openssl"), *request, *signer, "-out", certificate], check=True)
    for user in [
        {"client-certificate": certificate.name, "client-key": str(key)},
        {"client-certificate-data": inline(certificate), "client-key-data": inline(key)},
        {
            "exec": issuing(
                tmp_path, clientCertificateData=certificate.read_text(), clientKeyData=key.read_text()
            )
        },
    ]:
        assert user_of(load_access(cluster.write_kubeconfig(config, **user))) == "operator"


def inline(path):
    return b64encode(Path(path).read_bytes()).decode()


def test_the_server_is_verified_as_the_kubeconfig_says(cluster, config):
    def access(**settings):
        settings = {name.replace("_", "-"): value for name, value in settings.items()}
        return load_access(cluster.write_kubeconfig(config, settings, token=cluster.token))

    for trusting in [
        {"certificate_authority": None, "certificate_authority_data": inline(cluster.authority)},
        {"certificate_authority": None, "insecure_skip_tls_verify": True},
        {"tls_server_name": "kubernetes.default.svc"},
    ]:
        assert user_of(access(**trusting)) == ACCOUNT
    for doubting in [{"certificate_authority": None}, {"tls_server_name": "other.invalid"}]:
        with pytest.raises(ApiError, match="is not trusted"):
            user_of(access(**doubting))


def test_the_server_is_reached_through_the_kubeconfigs_proxy(cluster, config):
    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            with socket.create_connection(("127.0.0.1", cluster.port)) as far:
                other = {self.connection: far, far: self.connection}
                while chunk := (ready := select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(chunk)

    asked = []
    with HTTPServer(("127.0.0.1", 0), Tunnel) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        through = {"proxy-url": f"http://127.0.0.1:{proxy.server_port}"}
        assert user_of(load_access(cluster.write_kubeconfig(config, through, token=cluster.token))) == ACCOUNT
    assert asked == [f"127.0.0.1:{cluster.port}"]


@pytest.mark.parametrize(("encoding", "dump"), [("utf-8-sig", yaml.safe_dump), ("utf-16", json.dumps)])
def test_a_context_can_be_chosen_in_a_file_saved_on_windows(cluster, config, encoding, dump):
    settings = yaml.safe_load(cluster.forwarder_kubeconfig.read_text())
    settings["users"].append({"name": "boss", "user": {"token": cluster.admin_token}})
    settings["contexts"].append({"name": "boss", "context": {"cluster": "lab", "user": "boss"}})
    config.write_text(dump(settings), encoding, newline="\r\n")
    assert [user_of(load_access(config, context)) for context in (None, "boss")] == [ACCOUNT, "admin"]
    with pytest.raises(PodcourierError, match=r"no context 'prod'\. Choose one of: lab, boss"):
        load_access(config, "prod")


def test_the_files_of_kubeconfig_are_merged_as_kubectl_merges_them(cluster, tmp_path, monkeypatch):
    def entries(kind, **fields):
        return {f"{kind}s": [{"name": "lab", kind: fields}]}

    files = {
        "empty": None,
        "choice": {"current-context": "lab"},
        "user": {"current-context": "other"} | entries("user", tokenFile="token"),
        "cluster": entries("cluster", server=cluster.server, **{"certificate-authority": "ca.crt"}),
        "context": entries("context", cluster="lab", user="lab") | entries("user", **{"as": "nobody"}),
    }
    for name, content in files.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config").write_text(yaml.safe_dump(content) if content else "")
    (tmp_path / "user" / "token").write_text(cluster.token)
    (tmp_path / "cluster" / "ca.crt").write_bytes(Path(cluster.authority).read_bytes())
    listed = "::".join(f"{tmp_path}/{name}/config" for name in ("missing", *files))
    monkeypatch.setenv("KUBECONFIG", listed)

    whoami = [find_program("kubectl"), "auth", "whoami", f"--cache-dir={tmp_path}/cache"]
    assert ACCOUNT in subprocess.run(whoami, capture_output=True, text=True, check=True).stdout
    assert user_of(load_access(usual_kubeconfig())) == ACCOUNT
    with pytest.raises(PodcourierError, match=r"Cannot read the kubeconfig .*/first"):
        load_access(Path(f"{tmp_path}/first:{tmp_path}/second"))


def test_a_plugin_runs_again_only_when_its_credential_expires_or_is_refused(cluster, config, tmp_path):
    def runs():
        return len((tmp_path / "runs").read_text().splitlines())

    access = load_access(cluster.write_kubeconfig(config, exec=issuing(tmp_path, token="revoked")))
    with pytest.raises(ApiError, match="does not accept the credentials"):
        user_of(access)
    issuing(tmp_path, token=cluster.token, expirationTimestamp="2999-01-01T00:00:00Z")
    assert [user_of(access), user_of(access), runs()] == [ACCOUNT, ACCOUNT, 2]

    issuing(tmp_path, token=cluster.token, expirationTimestamp="2001-01-01T00:00:00Z")
    expired = load_access(config)
    assert user_of(expired) == ACCOUNT
    issuing(tmp_path, token=cluster.admin_token)
    assert user_of(expired) == "admin"


def test_a_forwarder_takes_up_a_rotated_token(rig, cluster, config, tmp_path):
    (tmp_path / "token").write_text("expired")
    site = rig.site()
    site.report(record("pos"))
    rig.start(kubeconfig=cluster.write_kubeconfig(config, tokenFile="token"))
    wait_for_value(lambda: "does not accept the credentials" in rig.error(site, "uid-pos"), True)
    (tmp_path / "token").write_text(cluster.token)
    rig.settle(site)


def test_in_a_pod_the_service_account_is_used(rig, cluster, mosquitto, tmp_path, mounts, start):
    folder = "/var/run/secrets/kubernetes.io/serviceaccount"
    (tmp_path / "token").write_text(cluster.token)
    setup = f"mount -t tmpfs tmpfs /var/run && mkdir -p {folder}"
    setup += f" && cp {tmp_path}/token {folder} && cp {cluster.authority} {folder}/ca.crt"
    service = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": cluster.port}
    flags = ["--broker", mosquitto.url, "--db", rig.database, "--in-cluster", "--create-nodes"]
    site = rig.site()
    site.report(record("pos"))
    start("cloud", *flags, inside=mounts(setup), env=service)
    rig.settle(site)
    assert cluster.mirror(site.node, "uid-pos")["metadata"]["namespace"] == "podcourier"


def saved(user=None, **cluster):
    return yaml.safe_dump(
        {
            "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"} | cluster}],
            "users": [{"name": "u", "user": user or {"token": SECRET}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        }
    )


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        ("", "holds no settings"),
        (f"users: [{SECRET}: {{", "is not YAML"),
        (b"\xff\x00\x01", "is not YAML"),
        (f"users: {SECRET}", "is not a kubeconfig"),
        ("kind: Pod", "chooses no context"),
        (saved(server=""), "no usable server"),
        (saved(server="https://host:port"), "no usable server"),
        (saved(**{"proxy-url": f"socks5://me:{SECRET}@127.0.0.1:1"}), "Use an HTTP proxy"),
        (saved(**{"certificate-authority": "gone.crt"}), "gone.crt"),
        (saved({"client-certificate-data": "AAAA", "client-key-data": "AAAA"}), "must be PEM"),
        (saved({"token": f"{SECRET}\nmore"}), "one line of ASCII"),
        (saved({"auth-provider": {"name": "gcp"}}), "Use a token or an exec plugin"),
        (
            saved({"exec": {"command": "./absent", "installHint": "Install\nit."}}),
            "cannot be run.*Install it",
        ),
        (
            saved({"exec": {"command": "sh", "args": ["-c", "echo log in >&2; exit 3"]}}),
            "exit code 3: log in",
        ),
        (saved({"exec": {"command": "echo", "args": [SECRET]}}), "printed no ExecCredential"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_a_fault_is_one_line_with_no_secret(config, content, fault):
    config.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(PodcourierError, match=fault) as raised:
        access = load_access(config)
        access.ssl_context()
        access.headers()
    assert SECRET not in str(raised.value) and "\n" not in str(raised.value)
