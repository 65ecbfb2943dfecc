"""Each limit is met before the memory is spent, and below them the cost grows in step with the input."""

import itertools
import json
import resource
import sys
import tracemalloc
from datetime import UTC, datetime

import pytest
import yaml

from podcourier.edge.pods.registry import Registry
from podcourier.edge.sources.formats.documents import read_pods
from podcourier_schemas.limits import MIB
from tests.edge.sources.samples import pod, read, web_server, write_kubeconfig
from tests.support.programs import podcourier
from tests.support.samples.files import save


def scan_under_a_cap(spec):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (400 * MIB, 400 * MIB))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    return podcourier("scan", spec, check=False, preexec_fn=cap)


def small_pods(count, prefix="p"):
    return [{"metadata": {"name": f"{prefix}{n}"}, "status": {"phase": "Running"}} for n in range(count)]


def billion_laughs():
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 30)]
    return "\n".join(["l0: &l0 ha", *levels])


BOMBS = {
    "aliases of aliases": (billion_laughs, "with its aliases expanded"),
    "aliases of a long text": (lambda: f"a: &a {'x' * MIB}\nb: [{'*a,' * 100}]", "limit of 64 MiB"),
    "an alias of itself": (lambda: "status: &a [*a]", "no finished anchor"),
    "deep json": (lambda: '{"status":' + "[" * 20 * MIB, "nested deeper"),
    "deep yaml": (lambda: "status: " + "[" * 20 * MIB, "nested deeper"),
    "deep yaml blocks": (lambda: "- " * 10 * MIB, "nested deeper"),
    "one object of tiny values": (lambda: '{"status":[' + "{}," * 20 * MIB + "0]}", "1,500,000 values"),
    "a list of tiny values": (lambda: "[" + "{}," * 20 * MIB + "{}]", "200,000 objects"),
    "many keys": (lambda: "{" + '"a":0,' * 10 * MIB + '"b":0}', "over 100 keys"),
    "many pods": (lambda: small_pods(10_001), "10,000 pods"),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_file_past_a_limit_is_refused_by_name(tmp_path, bomb):
    content, limit = BOMBS[bomb]
    done = scan_under_a_cap(save(tmp_path / "bomb", content()))
    (tmp_path / "bomb").unlink()
    assert done.returncode == 1
    assert limit in done.stderr


def test_a_huge_file_is_not_even_read(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(4096 * MIB)
    assert "limit of 64 MiB" in scan_under_a_cap(f"file:{tmp_path}/huge").stderr


def endless(request):
    request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    while True:
        request.wfile.write(b" " * MIB)


@pytest.mark.parametrize("answer", [endless, lambda request: request.reply(b"[", length=4096 * MIB)])
def test_a_reply_past_the_limit_is_cut_off(answer):
    with web_server(answer) as server:
        assert "limit of 64 MiB" in scan_under_a_cap(server.url).stderr


@pytest.mark.parametrize("kind", ["docker", "kubelet", "kubernetes"])
@pytest.mark.parametrize(
    ("body", "limit"),
    [
        (lambda: b"[" + b"{}," * 20 * MIB + b"{}]", "1,500,000 values"),
        (lambda: b"[" * MIB, "nested deeper"),
        (lambda: b"[" + b'{"a":{"a":{"a":{"a":0}}}},' * 299_000 + b"0]" + b" " * 56 * MIB, "list"),
    ],
    ids=["tiny values", "deep", "the most memory below the limits"],
)
def test_a_runtimes_reply_is_refused_under_the_cap(tmp_path, socket_path, kind, body, limit):
    with web_server(
        lambda request: request.reply(body()), socket_path if kind == "docker" else None
    ) as server:
        place = socket_path if kind == "docker" else server.url
        place = write_kubeconfig(tmp_path, place) if kind == "kubernetes" else place
        done = scan_under_a_cap(f"{kind}:{place}")
    assert done.returncode == 1
    assert limit in done.stderr


def test_a_kubelets_ten_thousand_pods_in_nearly_64_mib_are_read_under_the_cap():
    pods = {"kind": "PodList", "items": [pod(f"p{n}") | {"padding": "x" * 6000} for n in range(10_000)]}
    with web_server(lambda request: request.reply(pods)) as server:
        done = scan_under_a_cap(f"kubelet:{server.url}")
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 10_001)


def test_ten_thousand_pods_in_nearly_64_mib_are_read_under_the_cap(tmp_path):
    pods = [pod(f"p{n}") | {"padding": "x" * 6000} for n in range(10_000)]
    done = scan_under_a_cap(save(tmp_path / "pods", pods))
    (tmp_path / "pods").unlink()
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 10_001)


def test_sources_that_pass_the_limit_together_keep_the_pods_that_were_there(tmp_path):
    old = save(tmp_path / "old", small_pods(10))
    known = read(old).records
    snapshot = read(save(tmp_path / "new", small_pods(9995, "q")), old, known=known)
    assert len(snapshot.records) == 10_000
    assert known.keys() < snapshot.records.keys()
    assert "limit of 10,000 pods" in snapshot.error


def calls(work):
    made = itertools.count()
    sys.setprofile(lambda *_: next(made))
    try:
        work()
    finally:
        sys.setprofile(None)
    return next(made)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("cost", [calls, peak_bytes])
@pytest.mark.parametrize(("dump", "few"), [(json.dumps, 110), (yaml.safe_dump, 30)])
def test_ten_times_the_pods_cost_ten_times_as_much_to_read_and_merge(dump, few, cost):
    one = dump(pod("NAME"))

    def cost_of(count):
        data = "\n---\n".join(one.replace("NAME", f"p{n}") for n in range(count)).encode()

        def read_and_merge():
            registry, pods = Registry(2, {}), read_pods(data).pods
            for source in (0, 1):
                registry.replace(source, pods)
            registry.merge(datetime.now(UTC))
            assert len(registry.records) == count

        return cost(read_and_merge)

    cost_of(1)  # The first read imports its parser.
    assert cost_of(10 * few) < 12 * cost_of(few)
