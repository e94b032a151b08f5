import dataclasses
import inspect
import json
import typing
import zlib

import pytest
import saved_samples

import certidyn as cd
from certidyn.data.functions import UserFunction
from certidyn.estimation.results.assessment import Source
from certidyn.io.saved.codec import key_types
from certidyn.io.saved.kinds import BY_TAG, KINDS, Kind, kind_of


def classes_in(hint):
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        yield hint
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.tag)
def test_a_kind_lists_every_field_of_its_class_and_holds_only_saved_kinds(kind):
    assert kind_of(kind.python_class) is kind is BY_TAG[kind.tag]
    if "__dataclass_fields__" in vars(kind.python_class):
        held = [field.name for field in dataclasses.fields(kind.python_class)]
    else:  # it derives the fields of its base from what it is built of
        held = list(inspect.signature(kind.python_class.__init__).parameters)[1:]
    assert sorted(kind.fields.values()) == sorted(held)
    assert not kind.fields.keys() & {"type", "format", "version", "summary", "sections", "codes"}
    for hint in key_types(kind).values():
        for held in set(classes_in(hint)) - {UserFunction, Source}:  # save puts a source's assessment in its place
            assert any(issubclass(other.python_class, held) for other in KINDS), held


def test_the_format_does_not_follow_python_names(tmp_path, monkeypatch):
    kind = Kind("Few", kind_of(cd.Sparse).home, "count=terms")
    monkeypatch.setitem(BY_TAG, kind.tag, kind)
    monkeypatch.setattr("certidyn.io.saved.codec.kind_of", lambda python_class: kind)
    cd.save(cd.Sparse(3), tmp_path / "few.json")
    assert json.loads((tmp_path / "few.json").read_text()) == {
        "format": "certidyn",
        "version": 3,
        "type": "Few",
        "count": 3,
        "checksum": zlib.crc32(b'{"count": 3, "type": "Few"}'),
    }
    assert cd.load(tmp_path / "few.json").terms == 3


def test_the_format_is_as_its_page_says():
    """If it was meant to change, see that old files still open, and run: python tests/saved_samples.py page"""
    assert saved_samples.page().splitlines() == saved_samples.PAGE.read_text(encoding="utf-8").splitlines()


def test_every_kind_has_a_sample_that_later_releases_must_open():
    assert not saved_samples.kinds_without_a_sample()
