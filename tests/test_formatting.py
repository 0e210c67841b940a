"""Number formatting, plain-text tables and escaping."""

from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from seqbench.formatting import escape_markdown, format_mean_std, format_text_table
from seqbench.store.records import MetricInfo


@pytest.mark.parametrize("text", ["- a", "1. a", "# a", "---", "_a_", "a_b", "~~a~~", "<b>", "&amp;", "![a](b)", "a\\"])
def test_markdown_escaping_round_trips(text):
    element = ElementTree.fromstring(MarkdownIt().enable("strikethrough").render(escape_markdown(text)))
    assert (element.tag, element.text, list(element)) == ("p", text, [])


@pytest.mark.parametrize(
    ("values", "expected"),
    [([14, 15, 16], "15.0 ± 1.0"), ([2.704, 2.708, 2.712], "2.708 ± 0.004"), ([3000, 4000, 5000], "4,000 ± 1,000")],
)
def test_mean_and_std_have_same_precision(values, expected):
    assert format_mean_std(values, MetricInfo(name="m", title="BLEU", higher_is_better=True, version="1")) == expected


def test_text_table_aligns_wide_characters():
    lines = format_text_table(["Token", "Id"], [["학교에", "7"], ["a", "123"]], "lr").splitlines()
    assert [lines[0], *lines[2:]] == ["Token    Id", "학교에    7", "a       123"]


@pytest.mark.parametrize("text", ["[bold]a[/bold]", "[/]", ":smile:", "007", "word " * 100 + "end"])
def test_text_table_keeps_cells_verbatim(text, monkeypatch):
    for name, value in {"COLUMNS": "20", "FORCE_COLOR": "1", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    header, _, row = format_text_table([text], [[text]], "l").splitlines()
    assert header == row == text
