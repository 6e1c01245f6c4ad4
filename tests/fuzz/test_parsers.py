"""Each parser's properties on seeded inputs, near to valid ones, and all that fuzzing has found."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz import properties
from tests.fuzz.properties import OF_BYTES, OF_TEXT
from tests.fuzz.samples import SAMPLES
from webhook.model.errors import InputError
from webhook.wire.documents import read_documents
from webhook.wire.rows import Cell, read_rows, write_rows

PIECES = st.sampled_from(
    [
        *'[]{}",:;\\\n -.09eE*&!?\0\x1b\ufeff\u0663',
        *["null", "9" * 70, "9" * 5000, "e999", "\\ud800", "!!int ", "!!float ", "<<: ", "*a", "[" * 300],
    ]
)
NAMES = st.text(st.characters(codec="utf-8", exclude_characters=",:;"), min_size=1, max_size=8)
AMOUNTS = st.integers(0, 2**31 - 1)
JSON = st.recursive(
    st.none() | st.integers() | st.text('[]{}"\\a', max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('[}"\\', max_size=3), inner, max_size=3)
    ),
    max_leaves=6,
)


@st.composite
def damaged(draw, samples):
    text = draw(st.sampled_from(samples))
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        text = text[:start] + draw(PIECES | st.text(max_size=2)) + text[start + draw(st.integers(0, 4)) :]
    return text


@pytest.mark.parametrize("name", SAMPLES)
@given(data=st.data())
@settings(max_examples=200)
def test_damaged_input_is_read_rightly_or_refused(name, data):
    text = data.draw(damaged(SAMPLES[name]))
    if name in OF_TEXT:
        OF_TEXT[name](text)
    else:
        OF_BYTES[name](text.encode())


@given(
    st.from_regex(
        r"[+-]?[0-9]{0,20}(\.[0-9]{0,12})?([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?", fullmatch=True
    )
)
@settings(max_examples=400)
def test_quantities_agree_with_exact_arithmetic(text):
    properties.quantity(text)


@given(st.lists(st.lists(st.builds(Cell, NAMES, NAMES, AMOUNTS, AMOUNTS), max_size=3), max_size=4))
def test_rows_survive_a_round_trip(rows):
    assert read_rows(write_rows(rows)) == rows


@given(JSON, JSON, st.integers(194, 202), st.sampled_from([0, 8190, 16380]), st.integers(0, 8))
def test_depth_agrees_with_a_recursive_count(core, beside, levels, padding, shift):
    for level in range(levels - 1):
        core = [beside, core] if level % 2 else {'"]': core}
    # The padding moves the deep part, and the strings in it, across the edge of a stride.
    properties.depth(json.dumps(["[" * (padding + shift), *[[]] * (padding // 2), core]).encode())


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r'["\ude00"]', ["\ufffd"]),
        (r'{"a\uD83D": "\ud83d\ud83d\ude00"}', {"a\ufffd": "\ufffd\U0001f600"}),
        (r'["\\ud800"]', [r"\ud800"]),
        ("[1e999, -1e999, 1.5]", ["1e999", "-1e999", 1.5]),
    ],
)
def test_documents_that_fuzzing_found(text, value):
    assert [document.value for document in read_documents(text.encode())] == [value]


@pytest.mark.parametrize("text", ["a: !!int [" + "1, " * 65 + "]", "a: !!float {" + "b: 1, " * 65 + "}"])
def test_a_collection_tagged_as_a_number_is_refused(text):
    with pytest.raises(InputError, match="line 1: not valid YAML: expected a scalar"):
        read_documents(text.encode())
