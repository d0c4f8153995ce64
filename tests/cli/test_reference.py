"""The manual's reference of settings is what the schemas say."""

import re

import pytest
from support import ROOT

from gridbench.bench.files import schemas
from gridbench.cli.reference.pages import generated


@pytest.fixture(scope="module")
def pages():
    return generated()


def rows_of(text):
    return re.findall(r"(?m)^\| `(\w+)` \| (.*) \| (.*) \| (.*) \|$", text)


def test_the_committed_pages_are_those_that_make_docs_writes(pages):
    assert [name for name, text in pages.items() if (ROOT / name).read_text() != text] == []


def test_every_setting_says_what_it_means(pages):
    rows = [row for text in pages.values() for row in rows_of(text)]
    assert len(rows) > 400
    assert [name for name, _, _, meaning in rows if not meaning.endswith(".")] == []


@pytest.mark.parametrize(("page", "schema"), [("bench", schemas.bench_schema), ("drill", schemas.drill_schema)])
def test_a_page_has_every_setting_of_the_editors_schema(pages, page, schema):
    whole = schema()
    settings = {name for one in (whole, *whole["$defs"].values()) for name in one.get("properties", ())}
    assert settings - {row[0] for row in rows_of(pages[f"docs/settings-{page}.md"])} == set()


def test_a_row_gives_the_limits_and_the_default_in_a_users_terms(pages):
    rows = {row[:3] for row in rows_of(pages["docs/settings-drill.md"])}
    assert ("probability", "number from 0 up to 1", "1") in rows
    assert ("period", "duration from 0.01 s", "0.1 s") in rows
    assert ("memory", "size", "2.0 GB") in rows
    assert ("mark", "`invalid` or `good`", "required") in rows
