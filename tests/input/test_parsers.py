"""Durations, selectors, references and constraints."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reconciler.core.selectors import Selector, requirement
from reconciler.core.text import format_duration, parse_duration
from reconciler.kinds.globalservice.constraints import parse_constraint
from reconciler.spec.references import Reference, parse_reference, parse_references

WORDS = st.text("abn1", min_size=1, max_size=3) | st.sampled_from(["in", "notin", "a.b", "a-b"])
KEYS = WORDS | WORDS.map("example.com/{}".format)
TERMS = st.builds(requirement, KEYS, st.sampled_from(["Exists", "DoesNotExist"])) | st.builds(
    lambda key, operator, values: requirement(key, operator, *values),
    KEYS,
    st.sampled_from(["In", "NotIn"]),
    st.lists(WORDS | st.just(""), min_size=1, max_size=3),
)


def noise(*pieces):
    return st.text() | st.lists(st.sampled_from([*pieces, " ", "\n"]), max_size=8).map("".join)


@given(st.integers(0, 99), st.integers(0, 59), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_terms(hours, minutes, gap):
    seconds = parse_duration(f"{hours}h{gap}{minutes}m")
    assert seconds == hours * 3600 + minutes * 60
    assert 0 <= seconds - parse_duration(format_duration(seconds)) < 3600


@pytest.mark.parametrize("text", ["", "5", "-1s", "1M", "5 minutes", "1,5h", "1e3s", "99999d", "PT5M"])
def test_what_might_be_misread_is_no_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@given(noise("0", "9", ".", "-", "ms", "s", "m", "h", "d"))
def test_any_text_is_a_bounded_duration_or_refused(text):
    with suppress(ValueError):
        assert 0 <= parse_duration(text) <= 3650 * 86400


@given(st.lists(TERMS, max_size=4).map(tuple).map(Selector))
def test_a_selector_reads_back_from_its_text(selector):
    assert Selector.parse(str(selector)) == selector


@given(noise("a", "b", "=", "!", ",", "(", ")", " in ", " notin ", "/"))
def test_only_blank_text_selects_everything(text):
    with suppress(ValueError):
        assert bool(Selector.parse(text)) == bool(text.strip())


@given(st.dictionaries(KEYS | noise("a", ",", "="), WORDS | noise("a", ",", "="), max_size=3))
def test_no_key_or_value_of_a_map_adds_a_term(labels):
    try:
        selector = Selector.parse(labels)
    except ValueError:
        return
    assert len(Selector.parse(str(selector)).requirements) == len(labels)
    assert selector.matches(labels)


@given(
    st.lists(st.builds(Reference, st.just("Role"), WORDS | st.just(""), WORDS | st.just("a:b"))),
    st.sampled_from([",", ", ", "\n", " ,\n"]),
)
def test_references_read_back_from_their_text(references, separator):
    assert parse_references(separator.join(map(str, references))) == references


@given(noise("Job", "a", "/", ","))
def test_any_text_is_a_whole_reference_or_refused(text):
    try:
        reference = parse_reference(text)
    except ValueError:
        return
    assert reference.kind and reference.name and parse_reference(str(reference)) == reference


@given(KEYS, WORDS, st.dictionaries(KEYS, WORDS), st.sampled_from(["", "node.labels."]))
def test_a_constraint_and_its_negation_split_the_nodes(key, value, labels, prefix):
    node = {"metadata": {"name": "n", "labels": labels}}
    equal, unequal = (parse_constraint(f"{prefix}{key} {sign} {value}") for sign in ("==", "!="))
    assert equal.admits(node) == (labels.get(key) == value) != unequal.admits(node)


@given(noise("node.", "id", "role", "labels.", "platform.os", "==", "!=", "=", "worker", "a"))
def test_any_text_is_a_whole_constraint_or_refused(text):
    try:
        constraint = parse_constraint(text)
    except ValueError:
        return
    assert parse_constraint(str(constraint)) == constraint
