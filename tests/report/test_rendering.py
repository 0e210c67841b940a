"""The rendered files of a report that has every section, and injection strings in every user-supplied field."""

import csv
import re
from html.parser import HTMLParser
from importlib import resources
from typing import get_args
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from seqbench.formatting import escape_control_characters
from seqbench.report.blocks import Block
from tests.fixtures.injection import ATTRIBUTE_INJECTION, FORMULA_INJECTION, LABELS


class ParsedHtml(HTMLParser):
    """The tag names, attribute names and text of an HTML document."""

    def __init__(self, markup):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", ["page.html", "report.md"])
def test_template_handles_every_block_type(name):
    template = (resources.files("seqbench.report") / "templates" / name).read_text(encoding="utf-8")
    expected = {block_type.__name__ for block_type in get_args(Block.__value__)}
    if name == "report.md":
        expected.remove("InfluenceGrid")  # only explain.html has it
    assert set(re.findall(r'block_type == "(\w+)"', template)) == expected


def test_failed_unfinished_and_inapplicable_runs_are_shown(results):
    assert [run.record.engine.label for run in results.failed] == [ATTRIBUTE_INJECTION]
    failed_rows = results.frame[results.frame.status == "failed"]
    assert len(failed_rows) == 1 and failed_rows.value.isna().all()
    for text in (results.table(), results.page.read_text(encoding="utf-8")):
        assert all(expected in text for expected in ("1 of 3 seeds FAILED", "1 unfinished", "not applicable"))


def test_page_has_every_section_in_order(results):
    titles = re.findall(r"<h[23]>([^<]*)", results.page.read_text(encoding="utf-8"))
    expected = ["Summary", "Timeline", "Claims", "Failed runs", "Sweeps", "Learning curves"]
    expected += ["Sensitivity to the learning rate", "Score by input length", "Gradient reach", "Attention"]
    expected += ["Positional encoding", "Cost", "Cost by length", "Where the engines disagree", "Method"]
    assert [title for title in titles if title in expected] == expected


def test_charts_show_every_seed_and_shade_length_extrapolation(results):
    tooltips = set(re.findall(r'aria-label="([^"]*)"', results.page.read_text(encoding="utf-8")))
    assert {f"constructor, seed {seed}: {score}.0" for seed, score in enumerate([70, 72, 71])} <= tooltips
    assert "longer than in training" in next(results.directory.glob("figures/length-*")).read_text(encoding="utf-8")


def test_user_text_is_escaped_in_html_markdown_and_svg(results):
    page = ParsedHtml(results.page.read_text(encoding="utf-8"))
    assert page.tags.count("script") == 1 and "img" not in page.tags and "onerror" not in page.attributes
    parser = MarkdownIt().enable(["table", "strikethrough"])
    markdown = ParsedHtml(parser.render((results.directory / "report.md").read_text(encoding="utf-8")))
    figure_paths = list(results.directory.glob("figures/*.svg"))
    assert not {"script", "a"} & set(markdown.tags) and markdown.tags.count("img") == len(figure_paths) - 1
    for label in LABELS:
        assert escape_control_characters(label) in page.text and escape_control_characters(label) in markdown.text
    for path in figure_paths:
        tags = {element.tag.split("}")[1] for element in ElementTree.parse(path).iter()}
        assert "path" in tags and tags <= {"svg", "g", "path", "rect", "line", "text", "tspan", "defs", "clipPath"}


def test_user_text_is_escaped_in_csv_latex_terminal_and_paths(results):
    with (results.directory / "results.csv").open(encoding="utf-8", newline="") as file:
        engine_labels = {row["engine"] for row in csv.DictReader(file)}
    assert f"'{FORMULA_INJECTION}" in engine_labels and FORMULA_INJECTION in set(results.frame.engine)
    allowed_commands = {"begin", "end", "toprule", "midrule", "bottomrule", "pm", "shortstack"}
    for path in results.directory.glob("tables/*.tex"):
        body = path.read_text(encoding="utf-8").split("\n", 1)[1]
        assert all(name in allowed_commands or name.startswith("text") for name in re.findall(r"\\([a-z]+)", body))
        assert not re.search(r"(?<!\\)%", body)
    assert "\x1b" not in results.table()
    assert [path.name for path in results.directory.parent.parent.glob("*")] == ["inner"]
    assert list(results.directory.parent.glob("*")) == [results.directory]


def test_notebook_repr_embeds_page_in_iframe(results):
    assert ParsedHtml(results._repr_html_()).tags == ["iframe"] and "&lt;svg" in results._repr_html_()
