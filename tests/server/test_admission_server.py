"""The admission role as a process, with no cluster."""

import base64
import json
import os
import signal
import ssl
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings

from tests.admission.strategies import PODS
from tests.offline import C910, run
from tests.sandbox import Process, free_port, wait_for
from tests.sandbox.manifests import pod
from tests.sandbox.release import NPUGATE
from tests.server.serving import serving
from webhook.tls.certs import development_pair


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    yield from serving(tmp_path_factory.mktemp("admission"))


@pytest.fixture
def own_server(tmp_path):
    yield from serving(tmp_path, "--drain=3s")


@given(manifest=PODS)
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
def test_check_and_the_server_agree(server, capsys, manifest):
    path = server.folder / "pod.json"
    path.write_text(json.dumps(manifest))
    [offline] = json.loads(run(capsys, "check", path, "-o", "json")[1])["items"]
    answer = server.review(manifest)
    assert (answer["uid"], answer["allowed"]) == ("a-uid", offline["allowed"])
    assert json.loads(base64.b64decode(answer.get("patch", "W10="))) == offline["patch"]
    assert set(answer.get("warnings", [])) == {warning["message"] for warning in offline["warnings"]}
    assert all(denial["message"] in answer["status"]["message"] for denial in offline["denials"])


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not an AdmissionReview"),
        (b"{", 400, "not an AdmissionReview"),
        (b'{"request": {"uid": "\xff"}}', 400, "not an AdmissionReview"),
        (b"{}", 400, "missing required field `request`"),
        (
            b'{"apiVersion": "admission.k8s.io/v1beta1", "request": {"uid": "1"}}',
            400,
            "only admission.k8s.io/v1",
        ),
        (b"[" * 5_000_000, 400, "nested more than 200"),
        (b" " * (7 * 2**20 + 1), 413, "the limit is 7 MiB"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_malformed_request_gets_a_4xx_and_the_server_goes_on(server, body, status, cause):
    answer = server.new_client().request("POST", "/mutate", body)
    assert (answer.status, cause in answer.text) == (status, True)
    assert server.review(pod("p", {C910: 2}))["allowed"]


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        (pod("p", {C910: "1e999999"}), "out of range"),
        (pod("p", {C910: "many"}), "is not a quantity"),
        ({"kind": "Pod", "spec": {"containers": {}}}, "not a pod: Expected `array"),
    ],
)
def test_an_unreadable_object_is_refused_under_its_uid(server, manifest, cause):
    answer = server.review(manifest)
    assert (answer["uid"], answer["allowed"], answer["status"]["code"]) == ("a-uid", False, 400)
    assert cause in answer["status"]["message"]


def test_a_review_just_inside_the_limits_is_served(server):
    deep = json.loads("[" * 197 + "]" * 197)
    answer = server.review(pod("p", {C910: 1}, annotations={"big": "[" * 7_000_000}) | {"deep": deep})
    assert (answer["allowed"], answer["patchType"]) == (True, "JSONPatch")


def test_warnings_past_the_api_servers_limit_are_counted(server):
    warnings = server.review(pod("p", *[{C910: 1}] * 100))["warnings"]
    assert sum(map(len, warnings)) < 4096
    assert warnings[-1].startswith(f"and {101 - len(warnings)} more warnings")


def test_decisions_are_logged_and_counted(own_server):
    own_server.review(pod("p", {C910: 3}), "/validate")
    metrics = own_server.metrics()
    assert (
        'npugate_admission_decisions_total{action="deny",route="/validate",rule="odd-count"} 1.0' in metrics
    )
    assert 'npugate_admission_duration_seconds_count{route="/validate"} 1.0' in metrics
    entry = [json.loads(line) for line in own_server.log().splitlines()][-1]
    assert (entry["message"], entry["user"], "odd-count" in entry["cause"]) == ("denied", "alice", True)


def test_files_reload_and_bad_ones_leave_the_last_good(own_server):
    def handshakes():
        try:
            return own_server.new_client().request("GET", "/mutate").status == 405
        except ssl.SSLError:
            return False

    own_server.issue()
    (own_server.folder / "policy.yaml").write_text("rules: {odd-count: warn}")
    wait_for(handshakes, "the new certificate")
    wait_for(lambda: own_server.review(pod("p", {C910: 3}))["allowed"], "the new policy")
    (own_server.folder / "tls.key").write_bytes(development_pair(["127.0.0.1"])[2])
    (own_server.folder / "policy.yaml").write_text("rules: {odd-count: [")
    for what in "certificate", "configuration":
        failed = f'npugate_last_reload_successful{{what="{what}"}} 0.0'
        wait_for(lambda failed=failed: failed in own_server.metrics(), f"the bad {what} to be seen")
    assert handshakes()
    assert own_server.review(pod("p", {C910: 3}))["allowed"]
    assert "belongs to another certificate" in own_server.log()


def test_a_stopping_server_turns_unready_and_goes_on_serving(own_server):
    own_server.review(pod("p", {C910: 2}))
    os.kill(own_server.pid, signal.SIGTERM)
    wait_for(lambda: not own_server.status.answers("/readyz"), "readiness to drop")
    assert own_server.review(pod("p", {C910: 2}))["allowed"]
    wait_for(lambda: not own_server.running, "the drain to end")
    assert "Traceback" not in own_server.log()


def test_with_no_pair_it_makes_one_and_says_so(tmp_path):
    port = free_port()
    process = Process(
        "admission", [NPUGATE, "serve", "admission", f"--listen=127.0.0.1:{port}"], tmp_path / "log"
    )
    try:
        process.start()
        wait_for(lambda: "listening" in process.log(), "the server")
        assert "development certificate" in process.log()
        assert "BEGIN CERTIFICATE" in ssl.get_server_certificate(("127.0.0.1", port), timeout=30)
    finally:
        process.kill()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("admission --tls-cert absent --tls-key absent", "absent: cannot be read"),
        ("admission --tls-cert only", "give both"),
        ("admission --config absent", "absent: cannot be read"),
        ("admission --listen 127.0.0.1:{taken}", "Address already in use"),
        ("scheduler --listen 127.0.0.1:0", "needs a cluster"),
        ("scheduler --listen 127.0.0.1:0 --kubeconfig absent", "cannot use the kubeconfig absent"),
        ("scheduler --listen 127.0.0.1:0 --in-cluster", "cannot use the in-cluster credentials"),
        ("scheduler --listen 0.0.0.0:0", "give --client-ca"),
    ],
)
def test_a_bad_start_is_one_line(server, words, cause):
    command = [NPUGATE, "serve", *words.format(taken=server.port).split()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, len(result.stderr.splitlines()), cause in result.stderr) == (2, 1, True), (
        result.stderr
    )
