import json
import resource
import subprocess

import pytest

from tests.sandbox.manifests import node
from tests.sandbox.release import NPUGATE
from webhook.config import read_file
from webhook.model.errors import InputError


@pytest.mark.parametrize("source", ["tiny.json", "-"])
def test_a_small_snapshot_needs_less_memory_than_the_largest(tmp_path, source):
    snapshot = json.dumps({"apiVersion": "v1", "kind": "List", "items": [node("a2", "Ascend910B3", 1)]})
    (tmp_path / "tiny.json").write_text(snapshot)
    result = subprocess.run(
        [NPUGATE, "top", "--snapshot", source],
        input=snapshot,
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )
    assert (result.returncode, "Ascend910B3" in result.stdout) == (0, True), result.stderr


def test_the_limit_is_exact(tmp_path):
    path, data = tmp_path / "file", bytes(range(256)) * 3 * 2**12
    path.write_bytes(data)
    assert read_file(str(path), len(data)) == data
    path.write_bytes(data + b"!")
    with pytest.raises(InputError, match="larger than 3 MiB"):
        read_file(str(path), len(data))


def test_an_endless_file_is_refused():
    with pytest.raises(InputError, match="larger than 2 MiB"):
        read_file("/dev/zero", 2 * 2**20)
