"""Follows a page of the docs: runs the commands of its steps in a shell, as a reader would."""

import os
import re
import shutil
import subprocess
import textwrap

from tests.deploy.installed import on_loopback
from tests.sandbox import Release, binary
from tests.sandbox.process import isolated_env
from tests.sandbox.release import CHART, NAMESPACE, NPUGATE, ROOT


def steps(heading, page="migration"):
    """The commands of each numbered step under a heading."""
    section = (ROOT / f"docs/{page}.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    numbered = re.split(r"^\d+\. ", section, flags=re.M)[1:]
    return [textwrap.dedent("".join(re.findall(r"```sh\n(.*?) *```", step, re.S))) for step in numbered]


class ReadersRelease(Release):
    """Installs nothing by itself. `follow` runs commands in a folder that stands for the reader's clone."""

    def __init__(self, plane):
        super().__init__(plane, balanced=True)
        self.folder = plane.new_path("clone")
        template = shutil.copytree(CHART, self.folder / CHART.relative_to(ROOT)) / "templates/webhooks.yaml"
        template.write_text(on_loopback(template.read_text(), self._port))
        (self.folder / "bin").mkdir()
        for program in binary("kubectl"), binary("helm"), NPUGATE:
            (self.folder / "bin" / program.name).symlink_to(program)

    def upgrade(self, values=None):
        found = self.plane.api.items(f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments")
        self.objects = {("Deployment", each["metadata"]["name"]): each for each in found}

    def follow(self, commands):
        env = {
            name: value for name, value in isolated_env().items() if not name.startswith(("HELM_", "XDG_"))
        }
        env |= {
            "HOME": str(self.folder),
            "KUBECONFIG": str(self.plane.kubeconfig),
            "PATH": f"{self.folder / 'bin'}{os.pathsep}{env['PATH']}",
        }
        command = ["sh", "-exc", commands.replace("REGISTRY", "localhost")]
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True, timeout=360)
        assert done.returncode == 0, done.stdout + done.stderr

    def start_admission_pod(self, _):
        self.upgrade()
        return [self.start_admission(wait=False)]

    def start_scheduler_pod(self, _):
        self.upgrade()
        extender = self.start_extender(wait=False)
        return [extender, self.start_kube_scheduler(extender)]
