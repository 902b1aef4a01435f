"""Receipts as they are stored, and as a state keeps or drops them."""

import json
from dataclasses import fields, replace

import pytest

from reconciler.core.objects import ObjectRef, Resource
from reconciler.core.receipts import Basis, Receipt, SpecStub
from reconciler.core.state import AppRecord, Entry, Identity, State
from reconciler.engine.basis import reaches_specs
from reconciler.inventory.formats import decode_state, encode_state
from reconciler.inventory.receipts import decode_receipt, encode_receipt

A, B = (ObjectRef("", "ConfigMap", "shop", name) for name in "ab")
TARGET = ("Deployment", "shop", "web")
RECEIPT = Receipt(
    basis=Basis("digest", ("a question",), (("helm", "fingerprint"),)),
    is_leaf=True,
    objects=1,
    declared_at="specs/apps.yaml:1",
    specs=(SpecStub("Note/shop/n", "apps/a.yaml:3", ("Box/shop/b",)),),
    renderings="hash",
    kinds=(Resource("example.com/v1", "Gadget", "gadgets", True),),
    ties=frozenset({"configmap/shop/b"}),
    ranked=frozenset({ObjectRef("", "Namespace", "", "shop")}),
    made_namespace="shop",
    ignored={A: (("data", "k"),)},
    versions={A: "uid/7"},
    sources={B: "absent"},
    scalable=frozenset({"shop"}),
    scaled=frozenset({TARGET}),
    scales=frozenset({TARGET}),
    expires=2e9,
)
STATE = State(
    {A: Entry("v1", "configmaps", "1", app="a"), B: Entry("v1", "configmaps", "2", app="b")},
    apps={"a": AppRecord(), "b": AppRecord()},
    receipts={"a": RECEIPT, "b": RECEIPT},
)


def stored(state):
    (parent, *shards), _ = encode_state(Identity("shop", None, "shop"), state, State(), {})
    return parent, {each["metadata"]["name"]: each for each in shards}


def test_every_field_of_a_receipt_is_stored():
    assert all(getattr(RECEIPT, each.name) for each in fields(Receipt))
    assert decode_state(*stored(STATE))[0] == STATE


@pytest.mark.parametrize("change", [{"from a later release": 1}, {"basis": None}, {"versions": [1]}])
def test_a_receipt_that_cannot_be_read_counts_as_none(change):
    assert decode_receipt(json.loads(json.dumps(encode_receipt(RECEIPT) | change))) is None


def test_only_the_shards_that_differ_are_decoded_again():
    before, index = decode_state(*stored(STATE))
    changed = replace(STATE, entries={**STATE.entries, B: STATE.entries[B]._replace(uid="3")})
    after, _ = decode_state(*stored(changed), before, index)
    assert after == changed and after.shards["a"] is before.shards["a"]


def test_a_receipt_with_ties_goes_when_another_app_changes_while_it_is_awake():
    whole = replace(STATE, receipts={"a": RECEIPT, "b": replace(RECEIPT, ties=frozenset())})
    changed = replace(whole, receipts={}, apps={**STATE.apps, "c": AppRecord()})
    assert [*changed.completed_from(whole, ()).receipts] == ["b"]


def test_a_receipt_goes_when_its_apps_entries_or_record_change():
    visible = replace(STATE.without({"a"}), receipts={})
    assert [*visible.entries] == [B] and visible.completed_from(STATE, {"a"}) == STATE
    for changed in (replace(visible, entries={}), replace(visible, apps={**STATE.apps, "b": AppRecord("a")})):
        whole = changed.completed_from(STATE, {"a"})
        assert [*whole.receipts] == ["a"] and whole.entries == {A: STATE.entries[A], **changed.entries}


@pytest.mark.parametrize(
    ("template", "reaches"),
    [
        ("{% include 'templates/a.txt' %}", False),
        ("{%- from 'macros.j2' import a %}", False),
        ("{% include 'specs/a.txt' %}", True),
        ("{% include 'reconciler.lock' %}", True),
        ("{% include name %}", True),
        ("{% include 'spe' ~ 'cs/a.txt' %}", True),
        ("{% include 'spe' 'cs/a.txt' %}", True),
        ("{% include 'a.txt' if x else 'specs/a.txt' %}", True),
        ("{% include 'a.txt' and name %}", True),
    ],
)
def test_a_template_that_may_include_the_roots_files_hangs_on_them(template, reaches):
    assert reaches_specs([template.encode()]) == reaches
