import json
import shutil
import socket
import ssl
import stat
import subprocess
from datetime import UTC, datetime

import pytest
import yaml

from podcourier.enroll.fleet import enroll, revoke
from podcourier.enroll.settings import EnrollFlags
from podcourier.errors import PodcourierError, UsageError
from tests.enroll.fleets import DAY, read_variables
from tests.support.programs import find_program, podcourier, wait_until
from tests.support.samples.sites import FakeSite, record, rows


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def changes(folder, action):
    before = contents(folder)
    action()
    return {name for name, content in contents(folder).items() if before.get(name) != content}


def verifies(fleet, holder, *flags):
    revoked = fleet.folder("broker") / "crl.pem"
    trust = ["-x509_strict", "-CAfile", fleet.ca, "-crl_check", "-CRLfile", revoked]
    command = [find_program("openssl"), "verify", *trust, *flags, fleet.certificate(holder)]
    return subprocess.run(command, capture_output=True).returncode == 0


def test_names_and_a_folder_are_enough_and_no_key_is_readable_by_others(tmp_path):
    done = podcourier("enroll", "Shop-1", "shop-1", "123", "--out", "fleet", cwd=tmp_path, umask=0)
    out = tmp_path / "fleet"
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        [f"fleet/{folder}", "issued"] for folder in ("broker", "cloud", "feed", "sites/shop-1", "sites/123")
    ]
    broker = read_variables(out / "sites/shop-1/edge.env")["PODCOURIER_BROKER"]
    assert broker == f"mqtts://{socket.gethostname().lower()}:8883"
    keys = [*out.rglob("*.key"), *out.rglob("k3s.yaml")]
    assert len(keys) == 8 and {stat.S_IMODE(key.stat().st_mode) for key in keys} == {0o600}
    assert not [path for path in (out, *out.rglob("*")) if path.stat().st_mode & stat.S_IWOTH]
    manifests = {each["kind"]: each for each in yaml.safe_load_all((out / "sites/123/k3s.yaml").read_text())}
    assert manifests["ConfigMap"]["data"]["PODCOURIER_NODE"] == "123"


def test_a_repeat_changes_nothing_and_a_new_site_nothing_at_the_broker(fleet):
    (fleet.folder("shop-1") / "local.env").write_text("PODCOURIER_HEARTBEAT=2m\n")
    assert changes(fleet.out, lambda: podcourier("enroll", "shop-1", "--out", fleet.out)) == set()
    changed = changes(fleet.out, lambda: fleet.enroll("shop-3"))
    assert {name for name in changed if not name.startswith("sites/shop-3/")} == {"ca/ledger.json"}


def test_renewing_replaces_only_what_was_named(fleet):
    site = {f"sites/shop-1/{name}" for name in ("site.crt", "site.key", "k3s.yaml")}
    assert changes(fleet.out, lambda: fleet.enroll("shop-1", renew=True)) == site | {"ca/ledger.json"}
    services = {f"{name}/{name}.{kind}" for name in ("broker", "cloud", "feed") for kind in ("crt", "key")}
    assert changes(fleet.out, lambda: fleet.enroll(renew=True)) == services | {"ca/ledger.json"}


def test_a_pair_that_is_lost_swapped_or_expired_is_issued_again(fleet):
    fleet.key("cloud").write_text("")
    shutil.copytree(fleet.folder("shop-1"), fleet.folder("shop-2"), dirs_exist_ok=True)

    def issued(now):
        _, written = enroll(
            fleet.out, ["shop-1", "shop-2"], EnrollFlags(), renew=False, valid_for=1e15, now=now
        )
        return {each.holder.folder.name for each in written if each.outcome == "issued"}

    assert issued(datetime.now(UTC)) == {"cloud", "shop-2"}
    assert issued(datetime.now(UTC) + 400 * DAY) == {"broker", "feed", "shop-1"}
    assert fleet.pair("shop-1").expires == fleet.pair("ca").expires


def test_flags_are_remembered_and_the_broker_keeps_its_earlier_names(fleet):
    flags = ["--topic-prefix", "acme/pods/", "--image", "example.com/pc:2", "--broker-name", "2001:DB8::1"]
    podcourier("enroll", "--out", fleet.out, "--broker", "mqtts://Old.example.com.", *flags)
    podcourier("enroll", "shop-1", "--out", fleet.out, "--broker", "mqtts://bücher.example:443")
    assert fleet.pair("broker").hosts == {
        *("xn--bcher-kva.example", "old.example.com", "2001:db8::1", "localhost", "127.0.0.1")
    }
    variables = read_variables(fleet.folder("shop-1") / "edge.env")
    assert variables["PODCOURIER_BROKER"] == "mqtts://xn--bcher-kva.example:443"
    assert variables["PODCOURIER_TOPIC_PREFIX"] == "acme/pods"
    assert "pattern write acme/pods/v1/up/%u" in (fleet.folder("broker") / "acl").read_text()
    assert "\nlistener 443\n" in (fleet.folder("broker") / "mosquitto.conf").read_text()
    for name in ("compose.yaml", "k3s.yaml"):
        assert "example.com/pc:2" in (fleet.folder("shop-1") / name).read_text()


def test_certificates_pass_strict_checks_in_1970_too_and_only_for_their_purpose(fleet):
    assert verifies(fleet, "broker", "-purpose", "sslserver", "-verify_hostname", "localhost", "-attime", "1")
    assert verifies(fleet, "shop-1", "-purpose", "sslclient", "-attime", "1")
    assert not verifies(fleet, "shop-1", "-purpose", "sslserver")
    context = fleet.start().broker("shop-1").tls()
    context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN  # Python 3.13's default.
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", fleet.port)), server_hostname="localhost"
    ) as tls:
        assert tls.version() == "TLSv1.3"


def test_the_revocation_list_lasts_as_long_as_any_certificate(fleet):
    now = datetime.now(UTC)
    enroll(fleet.out, ["shop-3"], EnrollFlags(), renew=False, valid_for=1e15, now=now)
    revoke(fleet.out, "shop-1", now)
    assert verifies(fleet, "shop-3", "-attime", f"{(now + 29 * 365 * DAY).timestamp():.0f}")


def test_runs_at_the_same_time_share_one_ca_and_lose_no_site(tmp_path, start):
    runs = [start("enroll", f"shop-{number}", "--out", tmp_path / "fleet") for number in range(3)]
    wait_until(lambda: not any(run.running for run in runs))
    assert len({path.read_text() for path in tmp_path.rglob("ca.crt")}) == 1
    for number in range(3):
        assert revoke(tmp_path / "fleet", f"shop-{number}", datetime.now(UTC)) == 1


def test_with_a_store_new_sites_are_unseen_and_others_stay_as_they_are(tmp_path, db, database):
    FakeSite(database, "shop-1").report(record("web"))
    done = podcourier("enroll", "shop-1", "shop-2", "--out", tmp_path / "fleet", "--db", db)
    assert "podcourier cloud --db" in done.stderr
    assert rows(database, "SELECT node, state FROM nodes ORDER BY 1") == [
        ("shop-1", "online"),
        ("shop-2", "unseen"),
    ]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["podcourier:cloud"], "cannot name a site"),
        (["../shop"], "cannot name a site"),
        (["s" * 65], "limit of 64"),
        (["--broker", "mqtts://shop:hunter2@localhost"], "log in by certificate"),
        (["--db", "mysql://localhost/x"], "SQLite or Postgres"),
    ],
)
def test_bad_input_writes_nothing(tmp_path, arguments, expected):
    done = podcourier("enroll", "shop-1", *arguments, "--out", tmp_path / "fleet", check=False)
    assert done.returncode == 2 and expected in done.stderr and "hunter2" not in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flags",
    [
        ("mqtt://localhost", (), None, None),
        (None, ("two expected",), None, None),
        (None, ("",), None, None),
        (None, (), "a\ntopic readwrite #", None),
        (None, (), "a%u", None),
        (None, (), None, 'x" $(y)'),
    ],
)
def test_text_that_would_change_the_meaning_of_a_file_is_refused(flags):
    with pytest.raises(UsageError):
        EnrollFlags.parse(*flags)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("ca.key", None, "missing or damaged"),
        ("ca.crt", "x", "missing or damaged"),
        ("ledger.json", None, "but not ca/ledger.json"),
        ("ledger.json", '{"issued', "missing or damaged"),
        ("ledger.json", json.dumps({"format": 3}), "newer podcourier"),
    ],
)
def test_a_damaged_ca_is_never_replaced(fleet, name, content, expected):
    path = fleet.folder("ca") / name
    path.unlink() if content is None else path.write_text(content)
    before = contents(fleet.out)
    with pytest.raises(PodcourierError, match=expected):
        fleet.enroll("shop-3")
    assert contents(fleet.out) == before


def test_a_file_in_place_of_the_folder(tmp_path):
    (tmp_path / "fleet").touch()
    done = podcourier("enroll", "shop-1", "--out", tmp_path / "fleet", check=False)
    assert done.returncode == 1 and "Check --out" in done.stderr
