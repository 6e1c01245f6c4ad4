"""With no proxy or simulated kubelet, since those cannot read such a pod."""

from tests.offline import B3
from tests.sandbox import wait_for
from tests.sandbox.manifests import rows_key
from tests.sandbox.site import ExtenderClient, Site


def test_a_deeply_nested_pod_stops_neither_a_watch_nor_a_list(control_plane, release):
    process = release.start_extender()
    extender, site = ExtenderClient(process.url), Site(control_plane, admit=False)
    node, probe = site.node(B3, 2), site.pod({B3: 1})
    holder = site.foreign_pod(node, {rows_key(B3): f"{node}-0,{B3},65536,0:;"}, {B3: 1})
    fields = '{"f:a]\\"":' * 1500 + "{}" + "}" * 1500
    entry = (
        f'"manager":"m","operation":"Update","apiVersion":"v1","fieldsType":"FieldsV1","fieldsV1":{fields}'
    )
    patch = f'{{"metadata":{{"managedFields":[{{{entry}}}]}}}}'.encode()
    assert site.api.request("PATCH", site.api.path(holder), patch).text.count("f:a]") == 1500
    site.foreign_pod(node, {rows_key(B3): f"{node}-1,{B3},65536,0:;"}, {B3: 1})
    wait_for(lambda: extender.refusal(probe, node) == "2/2 CardInsufficientMemory", "the watch to go on")
    process.restart()
    assert extender.refusal(probe, node) == "2/2 CardInsufficientMemory"
