"""Whom the log server answers, and what its flags refuse."""

import os
import socket
import ssl
from datetime import UTC, datetime, timedelta

import click
import pytest

from podcourier.cli.options.forward import forward_options
from podcourier.cli.options.serve_logs import serve_logs_options
from podcourier.cloud.serve_logs import server
from podcourier.enroll.certificates import issue, new_authority
from podcourier.errors import PodcourierError
from tests.cloud.serve_logs.kubelet_client import KubeletClient, log_server
from tests.support.programs import wait_until

NOW = datetime.now(UTC)
CLUSTER, STRANGER = new_authority(NOW), new_authority(NOW)
CA = "--serve-logs-client-ca-file ca.crt"


@pytest.fixture
def pem(tmp_path):
    """`pem(name, pair)` saves a certificate with its key. With `hosts`, or no `pair`, the cluster's CA issues it."""

    def save(name, pair=None, hosts=()):
        pair = pair or issue(CLUSTER, name, NOW + timedelta(days=1), hosts)
        (tmp_path / name).write_text(pair.certificate_pem + pair.key_pem)
        return tmp_path / name

    return save


def is_answered(port, certificate=None):
    client = KubeletClient(port)
    if certificate:
        client.tls.load_cert_chain(certificate)
    try:
        return client.ask("/pods")[0] == 501
    except OSError:
        return False


def test_with_a_ca_only_its_clients_are_answered_and_the_log_says_what_the_api_server_needs(
    store, pem, caplog
):
    foreign = pem("foreign", issue(STRANGER, "apiserver", NOW + timedelta(days=1)))
    with log_server(store, client_ca_file=pem("ca", CLUSTER)) as kubelet:
        assert [is_answered(kubelet.port, each) for each in (None, foreign, pem("api"))] == [
            False,
            False,
            True,
        ]
        wait_until(lambda: "--kubelet-client-certificate" in caplog.text)


def test_the_api_servers_own_certificate_as_the_ca_admits_no_other(store, pem):
    api_server, node = pem("api"), pem("node")
    with log_server(store, client_ca_file=api_server) as kubelet:
        assert [is_answered(kubelet.port, each) for each in (api_server, node)] == [True, False]


def test_a_renewed_certificate_is_used_and_a_damaged_one_is_not(store, pem, caplog):
    path = pem("server", hosts=["127.0.0.1"])
    with log_server(store, cert_file=path) as kubelet:
        pem("renewed", hosts=["127.0.0.1"]).rename(path)
        renewed = path.read_text()
        assert ssl.get_server_certificate(("127.0.0.1", kubelet.port)) in renewed
        path.write_text("")
        assert ssl.get_server_certificate(("127.0.0.1", kubelet.port)) in renewed
    assert "keeps the certificates that it has" in caplog.text


def test_a_certificate_that_was_read_half_written_is_read_again_though_its_time_is_the_same(
    store, pem, monkeypatch
):
    """On many file systems, writes within a few milliseconds get one time."""
    path, renewed = pem("server"), pem("renewed").read_text()
    # A status that is rebuilt from its tuple has None for each time in nanoseconds.
    monkeypatch.setattr(type(path), "stat", lambda each, **_: os.stat_result(os.stat(each)))
    with log_server(store, cert_file=path) as kubelet:
        for text in ("", renewed):
            path.write_text(text)
            served = ssl.get_server_certificate(("127.0.0.1", kubelet.port))
    assert served in renewed


@pytest.mark.parametrize("name", ["cert_file", "client_ca_file"])
def test_an_unusable_file_stops_the_start_and_names_its_flag(store, tmp_path, name):
    (empty := tmp_path / "empty").touch()
    flag = f"--serve-logs-{name.replace('_', '-')}"
    with pytest.raises(PodcourierError, match=flag), log_server(store, **{name: empty}):
        pass


def test_silent_clients_delay_no_other_and_cannot_use_up_the_processs_files(store, cleanup, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(server, "_TIMEOUT_S", 120)
    with log_server(store) as kubelet:
        silent = [
            cleanup.enter_context(socket.create_connection(("127.0.0.1", kubelet.port))) for _ in range(2)
        ]
        assert not is_answered(kubelet.port)
        silent[0].close()
        wait_until(lambda: is_answered(kubelet.port))


def test_a_store_that_cannot_be_read_is_an_error_and_not_an_absent_crash(store):
    with log_server(store) as kubelet:
        status, text = kubelet.ask_for("till")
    assert status == 500 and "cannot read its store" in text


def endpoint_of(flags):
    command = click.command()(forward_options(serve_logs_options(lambda forwarding, serve_logs: forwarding)))
    return command.main(["--in-cluster", *flags.split()], standalone_mode=False).log_endpoint


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", None),
        ("--serve-logs :10260", ("127.0.0.1", 10260, True)),
        ("--serve-logs [::1]:1", ("::1", 1, True)),
        (f"--serve-logs 0.0.0.0:1 {CA} --serve-logs-address Cloud", ("cloud", 1, False)),
        (f"--serve-logs 0.0.0.0:1 {CA} --serve-logs-address 192.0.2.5:443", ("192.0.2.5", 443, True)),
        (f"--serve-logs [::]:1 {CA} --serve-logs-address 2001:db8::5", ("2001:db8::5", 1, True)),
        (f"--serve-logs [::]:1 {CA} --serve-logs-address [2001:db8::5]:2", ("2001:db8::5", 2, True)),
    ],
)
def test_the_address_for_the_nodes(flags, expected):
    assert endpoint_of(flags) == expected


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--serve-logs 0.0.0.0:1", "Give --serve-logs-client-ca-file"),
        ("--serve-logs cloud:1 --serve-logs-address 127.0.0.1", "Give --serve-logs-client-ca-file"),
        (f"--serve-logs 0.0.0.0:1 {CA}", "Give --serve-logs-address"),
        ("--serve-logs :0", "fixed port"),
        ("--serve-logs :1 --serve-logs-key-file key", "Give --serve-logs-cert-file"),
        ("--serve-logs :1 --serve-logs-address https://cloud", "not an address"),
        ("--serve-logs :1 --serve-logs-address 192.0.2", "not an address"),
        ("--serve-logs :1 --serve-logs-address cloud:70000", "not an address"),
        (CA, "needs --serve-logs"),
    ],
)
def test_flags_that_cannot_work_are_refused_with_the_cure(flags, words):
    with pytest.raises(click.UsageError, match=words):
        endpoint_of(flags)
