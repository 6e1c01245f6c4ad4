"""Renders the chart with no cluster. Run as a module, it writes the files that follow from the code."""

import json
import re
import subprocess

import yaml

from tests.sandbox import binary
from tests.sandbox.binaries import DEFAULT_VERSION
from tests.sandbox.process import isolated_env
from tests.sandbox.release import CHART, NAMESPACE, ROOT
from webhook.admission.rules import RULES
from webhook.config import VENDORS

MANIFESTS = ROOT / "deploy/manifests"
IMAGE = {"image": {"repository": "localhost/npugate"}}
EVERY_VENDOR = [vendor.name for vendor in VENDORS]


class Rejected(Exception):
    """Helm refused the values."""


def template(values=None, version=DEFAULT_VERSION, namespace=NAMESPACE):
    options = [f"--namespace={namespace}", f"--kube-version={version}", "--values=-", "--skip-tests"]
    done = subprocess.run(
        [binary("helm"), "template", "npugate", CHART, *options],
        input=json.dumps(IMAGE | (values or {})),
        capture_output=True,
        text=True,
        env=isolated_env(),
        timeout=120,
    )
    if done.returncode:
        raise Rejected(done.stderr)
    return done.stdout


def by_name(text):
    documents = filter(None, yaml.load_all(text, yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"]): each for each in documents}


def render(values=None, **options):
    return by_name(template(values, **options))


def container(objects, deployment, name):
    containers = objects["Deployment", deployment]["spec"]["template"]["spec"]["containers"]
    return next(each for each in containers if each["name"] == name)


def webhooks(objects):
    return {each["name"]: each for manifest in objects.values() for each in manifest.get("webhooks", [])}


def write_names():
    """So that a misspelt rule or vendor fails the install."""
    schema = CHART / "values.schema.json"
    names = ",\n".join(f'          "{name}"' for name in RULES)
    listed = re.compile(r'("propertyNames": \{\s*"enum": \[\n).*?(\n *\])', re.DOTALL)
    text = listed.sub(lambda match: match[1] + names + match[2], schema.read_text())
    vendors = json.dumps(EVERY_VENDOR)
    schema.write_text(re.sub(r'("vendors": .*"enum": )\[.*\]', rf"\1{vendors}", text))


if __name__ == "__main__":
    write_names()
    header = "# Written by `make manifests`. Change the chart, not this file.\n"
    (MANIFESTS / "npugate.yaml").write_text(header + template())
