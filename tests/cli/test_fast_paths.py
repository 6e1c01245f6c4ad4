"""Reading and diffing by the short way must give what the libraries give."""

import difflib
import random

import pytest
import yaml

from webhook.cli import yaml_text
from webhook.cli.yaml_text import as_yaml, diff, yaml_lines
from webhook.model.errors import InputError
from webhook.wire import documents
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


def counting(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


def test_lines_are_the_librarys(monkeypatch):
    chance, dumped = random.Random(1), counting(monkeypatch, yaml_text, "as_yaml")
    for _ in range(4000):
        manifest = mapping(chance, 4)
        assert yaml_lines(manifest) == as_yaml(manifest).splitlines()
    assert 100 < sum(isinstance(whole, dict) for (whole,) in dumped) < 2000


def test_a_diff_is_the_librarys():
    chance = random.Random(2)
    for _ in range(300):
        before = {f"k{index}": value(chance, 2) for index in range(12)}
        after = before | {f"k{chance.randrange(14)}": value(chance, 2) for _ in range(3)}
        old, new = as_yaml(before).splitlines(), as_yaml(after).splitlines()
        unified = list(difflib.unified_diff(old, new, n=2, lineterm=""))[3:]
        assert diff(before, after) == [" ..." if line.startswith("@@") else line for line in unified]


def paths(within, path=()):
    yield path
    yield (*path, "absent")
    if isinstance(within, dict | list):
        for step, item in within.items() if isinstance(within, dict) else enumerate(within):
            yield from paths(item, (*path, step))


def outcome(content):
    try:
        found = read_documents(content.encode())
    except InputError as error:
        return str(error)
    return [(repr(each.value), [each.line(path) for path in paths(each.value)]) for each in found]


def refuse(self):
    raise documents._NotSimple


def test_values_lines_and_errors_are_the_full_loaders(monkeypatch):
    chance, files = random.Random(3), []
    for _ in range(1500):
        made = [mapping(chance, 3) for _ in range(chance.randint(1, 2))]
        content = yaml.dump_all(
            made, Dumper=yaml.CSafeDumper, default_flow_style=chance.choice((False, None))
        )
        at = chance.randrange(len(content))
        damage = chance.choice(
            ["", "", "&a ", "*a", "!!str ", "! ", "<<: {}\n", "\n---\n", "\na:\n", *PIECES]
        )
        files.append(
            f"# A comment.\n{content[:at]}{damage}{content[at:]}".replace("'", chance.choice(("'", "")))
        )
    in_full = counting(monkeypatch, documents, "_yaml_documents")
    outcomes = [outcome(content) for content in files]
    assert 100 < len(in_full) < 1000
    monkeypatch.setattr(documents._SimpleLoader, "documents", refuse)
    assert outcomes == [outcome(content) for content in files]


@pytest.mark.parametrize("opening", ["[", "{a: "])
def test_the_deepest_document_is_read_and_no_deeper(opening):
    def nested(levels):
        return f"a: {opening * (levels - 1)}b{(']' if opening == '[' else '}') * (levels - 1)}"

    [document] = read_documents(nested(200).encode())
    assert yaml_lines(document.value) == as_yaml(document.value).splitlines()
    assert outcome(nested(201)) == "line 1: nested more than 200 levels deep; flatten the object"
