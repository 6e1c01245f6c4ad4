import json
import subprocess
import sys

import pytest
import yaml

from tests.offline import run

CLEAN = """\
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  containers:
  - name: a
    resources:
      limits:
        huawei.com/Ascend910C: 1
  - name: b
    resources:
      limits:
        huawei.com/Ascend910C: 1
"""
ODD = CLEAN[:-2] + "3\n"
AS_JSON = json.dumps(yaml.safe_load(CLEAN), indent="\t")
ANCHORED = CLEAN.replace("resources:", "resources: &npu", 1).rpartition("resources:")[0]
FORMS = {
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": CLEAN.encode("utf-16-be"),
    "anchor": f"{ANCHORED}resources: *npu\n".encode(),
    "merge key": f"{ANCHORED}resources: {{<<: *npu}}\n".encode(),
    "empty documents": f"---\n# Source: a.yaml\n---\n{CLEAN}---\n...\n".encode(),
    "List": yaml.dump({"apiVersion": "v1", "kind": "List", "items": [yaml.safe_load(CLEAN)]}).encode(),
    "JSON with tabs": AS_JSON.encode(),
    "JSON with an emoji": AS_JSON.replace('"spec"', '"x": "\\ud83d\\ude00", "spec"').encode("utf-16"),
    "flow style": yaml.dump(yaml.safe_load(CLEAN), default_flow_style=True).encode(),
    "null maps": CLEAN.replace("spec:", "  labels:\n  annotations:\nspec:\n  nodeSelector:")
    .replace("limits:", "requests:\n      limits:")
    .encode(),
    "a date": CLEAN.replace("spec:", "  creationTimestamp: 2026-01-31T09:30:00Z\nspec:").encode(),
    "quoted": CLEAN.replace(": 1", ': "1"').encode(),
    "suffixed": CLEAN.replace(": 1", ": 1000m").encode(),
    "a float": CLEAN.replace(": 1", ": 1.0").encode(),
}
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.fixture
def check(tmp_path, capsys):
    def check(content, *flags):
        path = tmp_path / "pod.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        status, out, err = run(capsys, "check", path, *flags)
        return status, out.replace(f"{tmp_path}/", ""), err.replace(f"{tmp_path}/", "")

    return check


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_result(check, form):
    def outcome(content):
        status, out, err = check(content, "-o", "yaml")
        pod = yaml.safe_load(out)
        return (
            status,
            pod["spec"],
            pod["metadata"]["annotations"],
            [line.split(": ", 1)[1] for line in err.splitlines()],
        )

    assert outcome(FORMS[form]) == outcome(CLEAN)
    assert outcome(CLEAN)[1]["containers"][1]["resources"]["limits"]["huawei.com/Ascend910C"] == "2"


def test_text_gives_file_line_and_a_diff(check):
    status, out, _ = check(CLEAN)
    assert status == 0
    assert 'pod.yaml:14: warning: container "b": huawei.com/Ascend910C 1 became 2' in out
    assert "\n  -        huawei.com/Ascend910C: 1\n  +        huawei.com/Ascend910C: '2'\n" in out
    assert out.endswith("1 object: 1 admitted (1 changed), 0 denied\n")


@pytest.mark.parametrize(
    ("content", "line"),
    [(ODD, 14), (f"{CLEAN}---\n{ODD}", 29), (f"{AS_JSON}\n{json.dumps(yaml.safe_load(ODD), indent=1)}", 48)],
)
def test_a_denial_exits_1_and_points_at_its_line(check, content, line):
    status, out, _ = check(content, "-o", "json")
    [denial] = json.loads(out)["items"][-1]["denials"]
    assert (status, denial["line"], denial["rule"], denial["container"]) == (1, line, "odd-count", "b")
    assert content.splitlines()[line - 1].endswith("3")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("  name: train", "\tname: train"), "pod.yaml:4: not valid YAML"),
        (CLEAN.replace("train", "{{ .Release.Name }}"), "render templates first"),
        (CLEAN.replace(": 1", ": 1e999999999"), "pod.yaml:10: spec.containers[0].resources.limits["),
        (CLEAN.replace(": 1", f": {'9' * 5000}"), "is not a quantity"),
        (CLEAN.replace(": 1", ": .inf"), "is not a quantity"),
        (CLEAN.replace(": 1", ": 16GB"), '"16GB" is not a quantity'),
        (CLEAN.replace("spec:", "spec:\n  nodeSelector: {ascend: on}"), "put the value in quotes"),
        (CLEAN.replace("  name: train", "\tname: train"), "indent with spaces"),
        (CLEAN.replace("kind: Pod", "kind: pod"), 'pod.yaml:2: the kind "pod" is misspelt'),
        ("# nothing\n---\n", "holds no Kubernetes object"),
        ("kind: Pod", "not a valid pod"),
        ("just words", "not a Kubernetes object"),
        ("a: " + "[" * 100_000, "nested more than 200"),
        ('{"a":' * 100_000, "nested more than 200"),
        ("".join(f"{' ' * depth}a:\n" for depth in range(201)), "nested more than 200"),
        (BOMB, "aliases expand to more than 100000"),
        ("a: &a [*a]", "names no finished anchor"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (b"\x89PNG\r\n\x1a\n\xff\xfe", "save it as UTF-8"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_unreadable_input_exits_2_with_one_line(check, content, cause):
    status, out, err = check(content)
    assert (status, out, len(err.splitlines())) == (2, "", 1)
    assert cause in err


def test_a_folder_is_read_whole_despite_one_bad_file(tmp_path, capsys):
    (tmp_path / "deep").mkdir()
    files = {
        "a.yaml": "[",
        "deep/b.YML": ODD,
        "c.json": AS_JSON,
        "values.yaml": "replicas: 2",
        "notes.txt": "[",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    status, out, err = run(capsys, "check", tmp_path, tmp_path / "absent")
    assert (status, out.splitlines()[-1]) == (2, "2 objects: 1 admitted (1 changed), 1 denied; 2 unreadable")
    assert "absent: cannot be read: No such file" in err


def test_a_namespace_in_the_input_can_opt_out(check):
    namespace = (
        "apiVersion: v1\nkind: Namespace\nmetadata: {name: lab, labels: {hami.io/webhook: ignore}}\n---\n"
    )
    assert (check(namespace + ODD, "-n", "lab")[0], check(namespace + ODD)[0]) == (0, 1)


def test_yaml_output_keeps_every_object_and_the_type_of_its_values(check):
    config = 'apiVersion: v1\nkind: ConfigMap\ndata: {a: "y", b: "1e3", c: "0o17", d: "名", e: 12:30}\n'
    _, out, _ = check(f"{config}---\n{ODD}", "-o", "yaml")
    assert "  a: 'y'\n  b: '1e3'\n  c: '0o17'\n  d: 名\n  e: '12:30'\n" in out
    assert list(yaml.safe_load_all(out))[1] == yaml.safe_load(ODD)


def test_names_cannot_drive_the_terminal(check):
    _, out, _ = check(CLEAN.replace("train", '"\\e[2J\\x9b"').replace("name: a", 'name: "a\\r\\nb"'))
    assert out.replace("\n", "").isprintable()


def test_standard_input_is_checked_without_the_cluster_client():
    command = [sys.executable, "-X", "importtime", "-m", "webhook", "check", "-"]
    result = subprocess.run(command, input=ODD, capture_output=True, text=True, timeout=60)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "<stdin>:14: error" in result.stdout, "yaml" in imported) == (1, True, True)
    assert not imported & {"kubernetes", "aiohttp", "starlette", "cryptography", "asyncio"}
