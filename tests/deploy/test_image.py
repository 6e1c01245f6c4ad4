"""Replays the Dockerfile's install steps in a temporary folder. With IMAGE set, it also runs that image."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.deploy.chart import render
from tests.sandbox import ControlPlane, Release, manifests, wait_for
from tests.sandbox.process import isolated_env
from tests.sandbox.release import ROOT

PREFIX = "/opt/npugate"


def stages():
    """Each stage's instructions, as (name, arguments)."""
    text = re.sub(r"^#.*\n|\\\n", "", (ROOT / "Dockerfile").read_text(), flags=re.M)
    return [re.findall(r"^(\w+) (.*)", stage, re.M) for stage in re.split(r"^FROM .*", text, flags=re.M)[1:]]


def run(*args, **options):
    env = isolated_env(PYTHONPATH="", PYTHONDONTWRITEBYTECODE="1")
    done = subprocess.run(*args, **options, env=env, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def entrypoint(tmp_path_factory):
    source, prefix = tmp_path_factory.mktemp("src"), tmp_path_factory.mktemp("opt") / "npugate"
    build, final = stages()
    allowed = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M)
    for instruction, arguments in build:
        if instruction == "COPY":
            *names, target = arguments.split()
            assert set(names) <= set(allowed)
            for name in names:
                if (ROOT / name).is_dir():
                    shutil.copytree(
                        ROOT / name, source / target, ignore=shutil.ignore_patterns("__pycache__")
                    )
                else:
                    shutil.copy(ROOT / name, source / target)
        elif instruction == "RUN":
            command = arguments.replace(PREFIX, str(prefix))
            run(["sh", "-c", f'python() {{ "$0" "$@"; }}; {command}', sys.executable], cwd=source)
        else:
            assert instruction == "WORKDIR", f"this test cannot replay {instruction}"
    # Only the prefix reaches the final stage.
    assert [each for each in final if each[0] in ("COPY", "RUN")] == [
        ("COPY", f"--from=build {PREFIX} {PREFIX}")
    ]
    shutil.rmtree(source)
    (program,) = json.loads(dict(final)["ENTRYPOINT"])
    return Path(program.replace(PREFIX, str(prefix)))


def test_the_image_and_the_chart_run_as_the_same_user_who_is_not_root():
    context = render()["Deployment", "npugate-admission"]["spec"]["template"]["spec"]["securityContext"]
    assert context["runAsUser"] > 0
    assert dict(stages()[-1])["USER"] == "{runAsUser}:{runAsGroup}".format(**context)


def test_every_installed_package_is_pinned(entrypoint):
    def canonical(name):
        return re.sub(r"[-_.]", "-", name).lower()

    pins = re.findall(r"^(\S+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.M)
    folders = entrypoint.parents[1].glob("lib/*/site-packages/*.dist-info")
    installed = dict(folder.stem.split("-") for folder in folders)
    assert installed.pop("npugate")
    assert {(canonical(name), version) for name, version in installed.items()} <= {
        (canonical(name), version) for name, version in pins
    }


def test_check_runs_outside_the_checkout(entrypoint, tmp_path):
    manifest = json.dumps(manifests.pod("one", {"Ascend910C": 1}))
    assert "schedulerName: npugate" in run(
        [entrypoint, "check", "-o", "yaml", "-"], input=manifest, cwd=tmp_path
    )


def test_both_roles_start_with_the_charts_arguments(entrypoint, control_plane, monkeypatch):
    bind_a_pod(control_plane, entrypoint, monkeypatch)


def test_both_roles_run_from_the_image_as_its_user(tmp_path, monkeypatch):
    if not os.environ.get("IMAGE"):
        pytest.skip("NOT TESTED, it needs buildah, root and `make test IMAGE=name`")
    container = run(["buildah", "from", "--pull-never", os.environ["IMAGE"]]).strip()
    config = json.loads(run(["buildah", "inspect", container]))["OCIv1"]["config"]
    # The user namespace that gives a process its own hostname has no room for the image's user.
    monkeypatch.setattr("tests.sandbox.process._UNDER_HOSTNAME", ["sh", "-c", 'shift; exec "$@"', "sh"])
    try:
        assert run(["buildah", "run", container, "id", "-u"]) == "65532\n"
        with ControlPlane() as plane:
            (entrypoint := tmp_path / "npugate").write_text(
                f"#!/bin/sh\nchown -R {config['User']} {plane.folder}\n"
                f"exec buildah run --network=host --volume={plane.folder}:{plane.folder}:ro {container} "
                f'{config["Entrypoint"][0]} "$@"\n'
            )
            entrypoint.chmod(0o755)
            for role in bind_a_pod(plane, entrypoint, monkeypatch):
                role.stop()
    finally:
        run(["buildah", "rm", container])


def bind_a_pod(control_plane, entrypoint, monkeypatch):
    monkeypatch.setattr("tests.sandbox.release.NPUGATE", entrypoint)
    api = control_plane.api
    release = Release(control_plane, {"scheduler": {"preemption": True, "legacyMetrics": True}})
    api.create(manifests.node("n1", "Ascend910C", 16))
    admission, extender = release.start_admission(), release.start_extender()
    assert admission.args[0] == extender.args[0] == str(entrypoint)
    release.start_kube_scheduler(extender)
    pod = api.create(manifests.pod("one", {"Ascend910C": 1}))
    assert wait_for(lambda: api.refresh(pod)["spec"].get("nodeName"), "the pod to be bound") == "n1"
    return admission, extender
