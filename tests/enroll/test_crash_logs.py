"""The fleet's choice of --crash-logs."""

import re
import subprocess

import yaml

from podcourier.cli.options.source import PATTERN
from tests.enroll.fleets import read_variables
from tests.enroll.signer.boxes import invite
from tests.support.programs import podcourier


def manifests(fleet):
    return {
        each["kind"]: each for each in yaml.safe_load_all((fleet.folder("shop-1") / "k3s.yaml").read_text())
    }


def choice(fleet):
    variable = read_variables(fleet.folder("shop-1") / "edge.env").get("PODCOURIER_CRASH_LOGS")
    assert manifests(fleet)["ConfigMap"]["data"].get("PODCOURIER_CRASH_LOGS") == variable
    return variable, [
        (*rule["resources"], *rule["verbs"]) for rule in manifests(fleet)["ClusterRole"]["rules"]
    ]


def test_only_a_flag_changes_the_choice_and_the_right_to_read_logs_goes_with_it(fleet):
    off, on = (None, [("pods", "list", "watch")]), ("true", [("pods", "list", "watch"), ("pods/log", "get")])
    done = podcourier("enroll", "--out", fleet.out, env={"PODCOURIER_CRASH_LOGS": "true"})
    assert choice(fleet) == off and "PODCOURIER_CRASH_LOGS was not used" in done.stderr
    podcourier("enroll", "--out", fleet.out, "--crash-logs")
    fleet.enroll("shop-3")
    assert choice(fleet) == on
    podcourier("enroll", "--out", fleet.out, "--no-crash-logs")
    assert choice(fleet) == off


def test_patterns_are_remembered_and_reach_the_agent_with_their_meaning(fleet):
    samples = {r"card=\d+ $x|\"": '"', r"it's\'": "it's'", r"C:\\": "C:\\", " æ ": " æ "}
    podcourier("enroll", "--out", fleet.out, "--crash-logs", *(f"--redact={each}" for each in samples))
    fleet.enroll("shop-3")
    script = '. ./edge.env && printf %s "$PODCOURIER_REDACT"'
    variable = subprocess.check_output(script, shell=True, cwd=fleet.folder("shop-3"), text=True)
    assert manifests(fleet)["ConfigMap"]["data"]["PODCOURIER_REDACT"] == variable
    for pattern, sample in zip(PATTERN.split_envvar_value(variable.strip()), samples.values(), strict=True):
        assert re.fullmatch(pattern, sample)


def test_an_invitations_installers_follow_the_choice_and_name_no_site(fleet):
    folder = fleet.out / "invitations" / invite(fleet).id
    podcourier("enroll", "--out", fleet.out, "--crash-logs", "--redact", "card=.*")
    assert read_variables(folder / "edge.env") == {
        "PODCOURIER_INVITATION": "invitation.json",
        "PODCOURIER_CRASH_LOGS": "true",
        "PODCOURIER_REDACT": "'card=.*'",
    }
    assert "pods/log" in (folder / "k3s.yaml").read_text()
    assert not [path.name for path in folder.iterdir() if "PODCOURIER_NODE" in path.read_text()]
    assert (folder / "k3s.yaml").stat().st_mode & 0o777 == 0o600
