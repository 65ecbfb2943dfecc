"""Files as people save them read as the clean file does; what is ambiguous gets a message."""

import json
import os

import pytest
import yaml

from podcourier.edge.sources.formats.documents import read_pods
from podcourier.edge.sources.source import SourceError
from tests.edge.sources.samples import CANARY, columns, pod, pod_list, read, watching, words
from tests.support.samples.files import save

PODS = [pod("web", message="café"), pod("db")]
JSON = json.dumps(pod_list(*PODS), indent=2, ensure_ascii=False)
YAML = yaml.safe_dump(pod_list(*PODS), allow_unicode=True)
DOCUMENTS = yaml.safe_dump_all(PODS, allow_unicode=True)
SERVICE = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
KINDLESS = [{key: value for key, value in each.items() if key != "kind"} for each in PODS]

SAVED_AS = {
    "yaml list": YAML,
    "yaml documents": DOCUMENTS,
    "bare array": PODS,
    "bare yaml sequence": yaml.safe_dump(PODS),
    "yaml flow style": yaml.safe_dump(pod_list(*PODS), default_flow_style=True),
    "kubelet's list": {"kind": "PodList", "items": [*KINDLESS, None, {}]},
    "json lines": "\n".join(map(json.dumps, PODS)) + "\n\n",
    "concatenated json": "".join(json.dumps(each, indent=1) for each in PODS),
    "json documents with ---": "\n---\n".join(map(json.dumps, PODS)),
    "two files with boms joined": b"".join(json.dumps(each).encode("utf-8-sig") for each in PODS),
    "bom": JSON.encode("utf-8-sig"),
    "yaml with bom": YAML.encode("utf-8-sig"),
    "powershell's utf-16": JSON.replace("\n", "\r\n").encode("utf-16"),
    "yaml in utf-16": YAML.encode("utf-16"),
    "utf-16 with no bom": JSON.encode("utf-16-be"),
    "windows-1252": YAML.encode("cp1252"),
    "crlf": YAML.replace("\n", "\r\n"),
    "json comments": "// pods\n" + JSON.replace('"spec"', '/* a "b" */ // c\n# d\n"spec"'),
    "trailing commas": JSON.replace('"nginx"', '"nginx", "args": ["a,]",]').replace("\n  ]", ",]"),
    "comments and empty documents": f"# pods\n---\n---\n{DOCUMENTS}---\n# end\n",
    "unquoted times and flags": YAML.replace("'", ""),
    "times with a space": JSON.replace("T10:00:00Z", " 11:00:00+0100"),
    "numbers as text": JSON.replace(": 2", ': "2"'),
    "numbers with a point": JSON.replace(": 2", ": 2.0"),
    "words in another case": JSON.replace('"Running"', '"RUNNING"').replace('"True"', '"true"'),
    "spaces around names": JSON.replace('"shop"', '" shop "').replace('"Pod"', '"pod "'),
    "no-break spaces": YAML.replace(" ", "\xa0"),
    "markdown fence": f"```json\n{JSON}\n```\n",
    "other kinds in the list": pod_list(SERVICE, *PODS),
    "other kinds beside": yaml.safe_dump_all([SERVICE, *PODS]),
    "a list of another kind beside": json.dumps({"items": [{"metadata": {"name": "n"}}], "kind": "NodeList"})
    + JSON,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_as_the_clean_one_does(tmp_path, form):
    clean = read(save(tmp_path / "clean.json", JSON))
    assert words(clean) == {"web": "Running", "db": "Running"}
    assert read(save(tmp_path / "PODS", SAVED_AS[form])) == clean


def test_yaml_keeps_text_as_typed_and_follows_anchors(tmp_path):
    text = """
    kind: Pod
    metadata: {name: 007, labels: {version: 1.10, country: no, built: 2026-01-02, empty: }}
    x-base: &base {ready: yes, restartCount: 1}
    status: {containerStatuses: [{<<: *base, name: app, restartCount: 3}]}
    """
    [record] = read(save(tmp_path / "pod.yaml", text)).records.values()
    assert record["Name"] == "007"
    assert record["Pod"]["metadata"]["labels"] == {
        "version": "1.10",
        "country": "no",
        "built": "2026-01-02",
        "empty": "",
    }
    assert record["Status"]["containerStatuses"] == [{"name": "app", "ready": True, "restartCount": 3}]


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        '{"kind":"PodList","items":null}',
        "apiVersion: v1\nitems: []\nkind: List\n",
        "kind: PodList\nitems: null\n",
    ],
)
def test_a_list_with_no_items_is_a_site_with_no_pods(tmp_path, text):
    snapshot = read(save(tmp_path / "pods", text), known={"old": {"UID": "old"}})
    assert (snapshot.records, snapshot.whole, snapshot.error) == ({}, True, None)


REFUSED = {
    "it is empty": "",
    "empty. A site with no pods is an empty list": "# nothing\n---\n",
    "line 2 starts kubectl's table": "\nNAME   READY   STATUS    RESTARTS   AGE\nweb    1/1     Running   0    2d\n",
    "line 1 starts the table of `docker ps`": "CONTAINER ID   IMAGE   COMMAND\n",
    "line 1 starts the output of `kubectl describe`": "Name:       web\nNamespace:  shop\n",
    "line 1 is a shell's prompt": f"$ kubectl get pods -o json\n{JSON}",
    "starts a web page": "<!DOCTYPE html><html>",
    "the JSON stops in the middle": JSON[: JSON.index(CANARY) + len(CANARY)],
    "line 3 is not valid JSON": f'{{"kind": "Pod",\n"spec": {{"a":\n{CANARY}}}}}',
    "line 2 is not valid YAML. Indent with spaces": f"metadata:\n\tname: {CANARY}\n",
    "seems half written": YAML[: YAML.rindex("- apiVersion")],
    "line 1 ends with no spec, status or items": "kind: PodList\napiVersion: v1\nmetadata: {}\n",
    "repeats a key. Put a line of ---": DOCUMENTS.replace("---\n", ""),
    "If it is a template": "kind: Pod\nmetadata:\n  name: {{ name }}\n",
    "other kinds of object, and no Pod": SERVICE,
    "an API server's error": {"kind": "Status", "apiVersion": "v1", "code": 401},
    "line 1 is left out: it is not a Pod": {"password": CANARY},
    "its `items` is not a list": {"kind": "List", "items": CANARY},
    "only one page": {"kind": "PodList", "metadata": {"continue": "x"}, "items": []},
    "control characters": b"\x1f\x8b\x08\x01\x02",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_names_the_cause_quotes_nothing_and_removes_nothing(tmp_path, cause):
    known = {"old": {"UID": "old"}}
    snapshot = read(save(tmp_path / "pods", REFUSED[cause]), known=known)
    assert cause in snapshot.error
    assert CANARY not in snapshot.error
    assert (snapshot.records, snapshot.whole) == (known, False)


@pytest.mark.parametrize("kind", ["Pod.", "Pdo", "\uff30od"])
def test_a_pod_with_a_misspelt_kind_is_not_taken_for_gone(tmp_path, kind):
    known = read(save(tmp_path / "pods", PODS)).records
    snapshot = read(save(tmp_path / "pods", [PODS[0], PODS[1] | {"kind": kind}]), known=known)
    assert "its kind seems misspelt" in snapshot.error
    assert snapshot.records == known


@pytest.mark.parametrize(
    "text",
    [DOCUMENTS, yaml.safe_dump(PODS), "kind: PodList\nmetadata: {}\nitems:\n" + yaml.safe_dump(KINDLESS)],
    ids=["documents", "sequence", "kind first"],
)
def test_yaml_that_stops_before_the_end_of_a_uid_is_a_failure(text):
    assert list(read_pods(text.encode()).pods) == ["uid-web", "uid-db"]
    for length in range(text.index("name: db"), text.index("uid-db") + len("uid-db\n")):
        with pytest.raises(SourceError):
            read_pods(text[:length].encode())


def test_a_yaml_pod_of_metadata_alone_is_read_where_it_cannot_be_cut_short(tmp_path):
    text = "kind: Pod\nmetadata:\n  name: a\n---\n{kind: Pod, metadata: {name: b}}"
    assert words(read(save(tmp_path / "pods", text))) == {"a": "Unknown", "b": "Unknown"}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r'"a\ud83d\uDE00"', "a😀"),
        (r'"a\uD83Db\U0000DE00"', "a\ufffdb\ufffd"),
        (r'"a\\uD83D"', r"a\uD83D"),
        (r"'a\uD83D'", r"a\uD83D"),
        (r"a\ud83d\ude00", r"a\ud83d\ude00"),
    ],
)
def test_yamls_escaped_surrogates_join_or_are_replaced_and_other_text_stays(tmp_path, written, meant):
    text = yaml.safe_dump(pod(message="MESSAGE")).replace("MESSAGE", written)
    assert read(save(tmp_path / "pod", text)).records["uid-web"]["Status"]["message"] == meant


def test_a_folder_whose_files_are_all_skipped_gets_a_warning(tmp_path, caplog):
    save(tmp_path / ".hidden", pod())
    assert (read(f"file:{tmp_path}").whole, caplog.text) == (True, "")
    save(tmp_path / "pods.out", pod())
    assert read(f"file:{tmp_path}").records == {}
    assert "skipped for their extension" in caplog.text


def test_a_missing_file_and_a_pipe_are_failures(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "no such file or folder" in read(f"file:{tmp_path}/absent").error
    assert "not a plain file" in read(f"file:{tmp_path}/pipe").error


def test_a_folder_is_its_pod_files_and_not_what_lies_beside_them(tmp_path):
    for name in ("a.JSON", "b.Yml", "c", "d.txt"):
        save(tmp_path / name, pod(name[0]))
    for name in ("a.JSON~", ".a.JSON.swp", "#a.json#", "a.json.bak", "a.yaml.orig", "a.json.tmp", "4913"):
        save(tmp_path / name, pod("backup"))
    save(tmp_path / "service.yaml", SERVICE)
    save(tmp_path / "README", "These are the shop's pods: do not edit.\nAsk: first: please")
    (tmp_path / "old").mkdir()
    snapshot = read(f"file:{tmp_path}")
    assert (set(words(snapshot)), snapshot.error) == ({"a", "b", "c", "d"}, None)


@pytest.mark.parametrize("name", ["pods.txt", "shop", "shop.yaml"])
@pytest.mark.parametrize("text", ["NAME  READY  STATUS\nweb   1/1    Running", "The connection was refused"])
def test_a_folders_file_that_went_bad_while_the_agent_was_stopped_removes_nothing(tmp_path, name, text):
    save(tmp_path / name, pod("web"))
    known = read(f"file:{tmp_path}").records
    save(tmp_path / name, text)
    snapshot = read(f"file:{tmp_path}", known=known)
    assert (set(words(snapshot)), snapshot.whole) == ({"web"}, False)
    assert name in snapshot.error


def test_a_bad_file_hides_no_other_and_removes_nothing_until_it_is_mended(tmp_path):
    for name in "abc":
        save(tmp_path / f"{name}.json", pod(name))
    with watching(f"file:{tmp_path}") as sightings:
        sightings.until(lambda now: len(now.records) == 3)
        save(tmp_path / "a.json", '{"kind": "Po')
        (tmp_path / "c.json").unlink()
        save(tmp_path / "b.json", pod("b", "Failed"))
        # One read may have the old a.json and the new b.json.
        during = sightings.until(
            lambda now: words(now)["b"] == "Failed" and "a.json: the JSON stops" in str(now.error)
        )
        assert set(words(during)) == {"a", "b", "c"}

        for path in list(tmp_path.iterdir()):
            path.unlink()
        sightings.until(lambda now: not now.records and not now.error)


def test_of_one_uid_twice_the_last_counts_with_a_warning(tmp_path, caplog):
    snapshot = read(save(tmp_path / "pods", [pod("web"), pod("web", "Failed")]))
    assert (words(snapshot), snapshot.error) == ({"web": "Failed"}, None)
    assert "uid-web (shop/web) appears more than once" in caplog.text


def test_every_public_sample_matches_its_expected_rows(public_pods, public_rows):
    files = [path for path in public_pods.iterdir() if path.suffix in (".json", ".yaml")]
    assert {row["file"] for row in public_rows} <= {path.name for path in files}
    static_uids = {"f5238614-6615-4a39-a85c-c490ac89e2c4": "9aac5b5c8815def09a2ef9e37b89da55"}
    for path in files:
        snapshot = read(f"file:{path}")
        assert snapshot.error is None
        rows = [row for row in public_rows if row["file"] == path.name]
        last_rows = {static_uids.get(row["uid"], row["uid"]): row for row in rows}
        assert len(snapshot.records) == len(last_rows), path.name
        for uid, row in last_rows.items():
            record = snapshot.records[uid or next(iter(snapshot.records))]
            assert (record["Namespace"], record["Name"]) == (row["namespace"], row["name"])
            assert record["Status"]["phase"] == row["phase"]
            assert columns(record) == (row["ready"], row["status"], int(row["restarts"]))


def test_every_public_docker_sample_is_one_pod(public_pods):
    found = {path.stem: words(read(f"file:{path}")) for path in (public_pods / "docker").iterdir()}
    assert found == {
        "compose-running-2023": {"redis-docker-redis-1": "Running"},
        "created-array-2018": {"elegant_mccarthy": "ContainerCreating"},
        "exited-0-2021": {"pedantic_bardeen": "Completed"},
        "healthcheck-api-1.24": {"small_hodgkin": "Running"},
        "no-state-status-2015": {"desperate_babbage": "Running"},
        "restarting-2019": {"watchtower-test": "Error"},
        "running-2019": {"portainer": "Running"},
    }
