"""One check a parser, for any text or bytes. Hypothesis calls them, and so does atheris."""

import json
import math
import re
from contextlib import suppress
from fractions import Fraction

import msgspec

from webhook.config import load_settings
from webhook.model.errors import InputError
from webhook.model.quantity import parse_quantity
from webhook.state.cache import ClusterCache
from webhook.wire.documents import read_config, read_documents
from webhook.wire.inventory import read_devices
from webhook.wire.limits import MAX_DEPTH, check_depth
from webhook.wire.lock import read_lock, write_lock
from webhook.wire.objects import Node, Pod
from webhook.wire.reservations import read_missing, read_reservation, write_missing
from webhook.wire.rows import has_devices, read_rows, write_rows

SETTINGS = load_settings(None, None)
CHIP = "Ascend910C"
ROWS, INVENTORY = f"hami.io/{CHIP}-devices-allocated", f"hami.io/node-register-{CHIP}"

_SUFFIXES = {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)} | {
    letter.strip(): Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)
}
_REFUSED = object()


def attempt(parse, *args, **options):
    """Only an InputError may escape a parser, with a message that is safe to print on one line."""
    try:
        return parse(*args, **options)
    except InputError as error:
        message = str(error)
    assert message.isprintable(), message
    assert 0 < len(message) < 1000, message
    return _REFUSED


def exact_quantity(text):
    """None for what is no quantity, or has an exponent too large to work out."""
    number, suffix = re.fullmatch(r"([+-]?[0-9.]*)(.*)", text.strip(), re.DOTALL).groups()
    if re.fullmatch(r"[eE][+-]?[0-9]+", suffix):
        scale = Fraction(10) ** int(suffix[1:]) if abs(int(suffix[1:])) < 1000 else None
    else:
        scale = _SUFFIXES.get(suffix)
    with suppress(ValueError, TypeError):
        return Fraction(number) * scale
    return None


def quantity(text):
    amount = attempt(parse_quantity, text)
    exact = exact_quantity(text) if len(text.strip()) <= 64 else None
    if amount is _REFUSED:
        assert not exact or not Fraction(1, 10**60) < abs(exact) < 2**63
    elif exact.denominator == 1:
        assert (type(amount), amount) == (int, exact)
    else:
        assert (type(amount), amount) == (float, float(exact))


def pod(annotations, node=None):
    container = {"name": "app", "resources": {"limits": {f"huawei.com/{CHIP}": "2"}}}
    metadata = {"name": "pod", "namespace": "default", "uid": "pod", "annotations": annotations}
    return msgspec.convert({"metadata": metadata, "spec": {"nodeName": node, "containers": [container]}}, Pod)


def node(annotations):
    return msgspec.convert({"metadata": {"name": "node", "annotations": annotations}}, Node)


def cache_with(*pods, inventory='[{"id":"a","count":4,"devmem":65536,"health":true}]'):
    cache = ClusterCache(SETTINGS)
    cache.observe_node(node({INVENTORY: inventory}))
    for each in pods:
        cache.observe_pod(each)
    return cache


def rows(text):
    read = attempt(read_rows, text)
    state = cache_with(pod({ROWS: text}, "node")).state("node")
    if read is _REFUSED:
        assert state.blocked == {CHIP}
        return
    assert read_rows(write_rows(read)) == read
    assert has_devices(text) == any(read)
    # What it names is booked, or else the chip is blocked: nothing counts as free by mistake.
    memory = sum(cell.memory for row in read for cell in row if cell.device == "a")
    assert state.blocked or state.loads[CHIP][0].memory == memory


def inventory(text):
    devices = attempt(read_devices, text, SETTINGS.catalogue.chips[CHIP], soft=False)
    read = cache_with(inventory=text).state("node").info.inventories[CHIP]
    if devices is _REFUSED:
        assert (read.devices, bool(read.fault)) == ((), True)
        return
    entries = sorted(json.loads(text) or [], key=lambda entry: entry.get("index", 0))
    assert [(device.id, device.memory, device.healthy) for device in devices] == [
        (entry["id"], entry.get("devmem", 0), entry.get("health", False)) for entry in entries
    ]
    for device in devices:
        assert read_rows(f"{device.id},type,1,2:;")[0][0].device == device.id


def lock(text):
    read = read_lock(node({"hami.io/mutex.lock": text}))
    assert read.text == text
    assert read.age(1.8e9) >= 0
    assert (read.taken is None) == math.isinf(read.age(1.8e9))
    taken = read.taken if read.taken and 0 < read.taken < 2**33 else 1.8e9
    written = write_lock(taken, read.namespace, read.pod, read)
    assert written != text
    again = read_lock(node({"hami.io/mutex.lock": written}))
    assert (again.namespace, again.pod) == (read.namespace, read.pod)
    assert again.age(taken) <= 1


def nomination(text):
    nominee = pod({"npugate.io/preempting": text})
    read = read_reservation(nominee, "npugate.io/preempting", SETTINGS)
    cache = cache_with(nominee)
    cache.reservations.advance(1.8e9)
    assert bool(cache.reservations.active) == bool(read and json.loads(text)["until"] > 1.8e9)
    cache.forget_pod("pod")
    assert not cache.state("node").allocations


def missing(text):
    cache = cache_with(pod({"npugate.io/gang-size": "2", "npugate.io/missing-members": text}))
    cache.reservations.advance(1.8e9)
    if written := write_missing(reserved := cache.missing.of("default/pod")):
        again = read_missing(written, cache.waiting["pod"], SETTINGS)
        assert [each.allocation.uses for each in again] == [each.allocation.uses for each in reserved]
    assert all(load.memory >= 0 and load.cores >= 0 for load in cache.state("node").loads[CHIP])
    cache.forget_pod("pod")
    assert not cache.state("node").allocations


def levels(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(levels, value), default=0) if isinstance(value, list) else 0


def depth(body):
    refused = attempt(check_depth, body) is _REFUSED
    try:
        # As pairs, since a repeated key would hide the levels under its first value.
        value = json.loads(body.decode(), object_pairs_hook=lambda pairs: [item for _, item in pairs])
        assert refused == (levels(value) > MAX_DEPTH)
    except RecursionError:
        assert refused
    except ValueError:
        pass


def documents(data):
    for keep_text in (False, True):
        attempt(read_config, data, keep_text=keep_text)
    read = attempt(read_documents, data)
    for document in () if read is _REFUSED else read:
        assert levels(document.value) <= MAX_DEPTH
        # Whatever is read is sent on as JSON, and must come back the same.
        assert msgspec.json.decode(msgspec.json.encode(document.value)) == document.value
        steps = list(document.value)[:3] if isinstance(document.value, dict) else [0]
        assert all(document.line((step, 0)) >= 1 for step in steps)


OF_TEXT = {check.__name__: check for check in (quantity, rows, inventory, lock, nomination, missing)}
OF_BYTES = {check.__name__: check for check in (depth, documents)}
