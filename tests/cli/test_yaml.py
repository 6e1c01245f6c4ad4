"""YAML that `check` prints, diffs and reads."""

import pytest

from webhook.cli.yaml_text import as_yaml, diff
from webhook.model.errors import InputError
from webhook.wire.documents import read_documents

WORDS = [
    "name",
    "a.io/b-c",
    "/x",
    "--port=80",
    "r:1.2",
    "y",
    "on",
    "null",
    "12",
    "0x1F",
    "1e3",
    "1_0",
    "1:30",
]
PIECES = [*WORDS, *"-.:=@+_/#'\"~<!&*[{,? ", "--", "2026-01-31", "é", "名", "\x1b", "\t", "\n", "\u2028"]
OTHERS = [None, True, False, 0, 1, -7, 2**70, 1.0, 0.0, -0.0, 1e17, "", "k" * 128, "k" * 129, "a " * 40_000]


def text(chance):
    if chance.random() < 0.7:
        return chance.choice(WORDS)
    return "".join(chance.choices(PIECES, k=chance.randint(1, 3)))


def value(chance, depth):
    roll = chance.random()
    if depth and roll < 0.3:
        return mapping(chance, depth - 1, least=0)
    if depth and roll < 0.5:
        return [value(chance, depth - 1) for _ in range(chance.randrange(4))]
    return text(chance) if roll < 0.9 else chance.choice(OTHERS)


def mapping(chance, depth, least=1):
    keys = [
        text(chance) if chance.random() < 0.2 else chance.choice("abc")
        for _ in range(chance.randint(least, 3))
    ]
    return {"k" * chance.choice((128, 129)) if key == "name" else key: value(chance, depth) for key in keys}


def test_a_diff_shows_what_differs_under_the_keys_that_lead_to_it():
    before = {
        "kind": "Pod",
        "metadata": {"name": "p"},
        "containers": [{"name": "a"}, {"name": "b", "x": 1, "y": 1}],
    }
    after = {
        "kind": "Pod",
        "metadata": {"name": "p", "labels": {"k": "v"}},
        "containers": [{"name": "a"}, {"name": "b", "x": 2, "y": 1}, {"name": "c"}],
    }
    assert diff(before, after) == [
        *(" metadata:", "+  labels:", "+    k: v"),
        *(" containers:", " - name: b", "-  x: 1", "+  x: 2", "+- name: c"),
    ]


@pytest.mark.parametrize("opening", ["[", "{a: "])
def test_the_deepest_document_is_read_and_no_deeper(opening):
    def nested(levels):
        return f"a: {opening * (levels - 1)}b{(']' if opening == '[' else '}') * (levels - 1)}"

    [document] = read_documents(nested(200).encode())
    assert read_documents(as_yaml(document.value).encode())[0].value == document.value
    with pytest.raises(InputError, match="line 1: nested more than 200 levels deep; flatten the object"):
        read_documents(nested(201).encode())
