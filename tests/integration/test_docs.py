"""The README and the docs against the code and the reference results.

A quoted score is a link to its report, whose title identifies the value:

    [39.3 ± 1.0](history/report.md "lstm on cmudict")                the headline metric, over seeds
    [36.9 ± 0.2](... "transformer on multi30k, bleu_lower")          another metric, or a column of results.csv
    [+22.9 (19.0 to 26.8), supported](... "claim 1")                 a claim's difference, interval and verdict
"""

import inspect
import re
from annotationlib import Format
from functools import cache
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest

import seqbench
from seqbench.analysis.comparison import merge_results
from seqbench.analysis.verdicts import SignificanceTester
from seqbench.data import DataOptions
from seqbench.execution.runner import RunOptions
from seqbench.formatting import format_mean_std, format_number, format_score, format_signed_score
from seqbench.recipe import Recipe, RecipeDocument, find_shipped_recipes
from seqbench.store.reading import read_results

ROOT = Path(__file__).parents[2]
REFERENCE_DIRECTORY = ROOT / "results/reference"
PAGES = [
    "README.md",
    "CHANGELOG.md",
    "benchmarks/README.md",
    "results/reference/README.md",
    *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md")),
]
PAGES_WITH_SCORES = ["README.md", "results/reference/README.md", "docs/results.md"]
SCORE_LINK = re.compile(r'\[([^]]*)\]\([^ )]*?([\w-]+)/report\.md "([^"]+)"\)')
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


@cache
def read_page(page):
    return (ROOT / page).read_text(encoding="utf-8")


def read_section(page, heading):
    """Return the text from the level-2 `heading` to the next one."""
    return read_page(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def find_links(page):
    """Return (path, anchor) for each relative link in `page`."""
    links = re.findall(r"\]\((?!https?:)([^)# ]*)(?:#([^) ]+))?", CODE_BLOCK.sub("", read_page(page)))
    return [((ROOT / page).parent / target if target else ROOT / page, anchor) for target, anchor in links]


def find_anchors(path):
    headings = re.findall(r"^#+ (.+)", CODE_BLOCK.sub("", read_page(path)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@cache
def load_tester(recipe):
    return SignificanceTester(merge_results([read_results(REFERENCE_DIRECTORY / recipe)]))


def format_reference_score(recipe, title):
    """Compute the text of a score link with this `title`, from the reference results of `recipe`."""
    tester = load_tester(recipe)
    comparison = tester.comparison
    if title.startswith("claim "):
        result, _ = tester.evaluate_claim(comparison.claims[int(title.split()[1]) - 1])
        text = format_signed_score(result.difference, result.metric)
        if result.interval:
            low, high = (format_score(bound, result.metric) for bound in (result.interval.low, result.interval.high))
            text += f" ({low} to {high})"
        return f"{text}, {result.verdict}"
    engine, task, name = re.fullmatch(r"(.+) on ([^,]+)(?:, (\w+))?", title).groups()
    metrics = {metric.name: metric for metric in comparison.experiments[task, engine].task.metrics}
    rows = pd.read_csv(REFERENCE_DIRECTORY / recipe / "results.csv").query(
        "task == @task and engine == @engine and split == 'test'"
    )
    if name and name in rows:
        return format_number(rows[name].mean())
    metric = metrics[name or next(iter(metrics))]
    return format_mean_std(rows.value[rows.metric == metric.name].tolist(), metric)


@pytest.mark.parametrize("page", PAGES)
def test_score_links_match_reference_results(page):
    links = SCORE_LINK.findall(read_page(page))
    assert bool(links) == (page in PAGES_WITH_SCORES)
    assert len(links) == len(re.findall(r"report\.md\s+\S", CODE_BLOCK.sub("", read_page(page)))), (
        "malformed score link"
    )
    assert links == [(format_reference_score(recipe, title), recipe, title) for _, recipe, title in links]


def test_readme_table_matches_reference_results():
    comparison = load_tester("history").comparison
    assert comparison.engines
    for engine in comparison.engines:
        cells = [format_reference_score("history", f"{engine.label} on {task.label}") for task in comparison.tasks]
        assert f"| `{engine.label}` | {engine.year} | {' | '.join(cells)} |" in read_page("README.md")


def test_every_textbook_claim_has_a_verdict():
    claim_numbers = re.findall(r'^\| (\d+) \|.*"claim \d+"', read_page("docs/results.md"), re.MULTILINE)
    assert sorted(set(map(int, claim_numbers))) == list(range(1, 21))


def test_every_shipped_recipe_has_indexed_reference_results():
    indexed = re.findall(r"^\| \[([\w-]+)\]\(\1/report\.md\)", read_page("results/reference/README.md"), re.MULTILINE)
    assert indexed
    assert sorted(indexed) == sorted(find_shipped_recipes())


@pytest.mark.parametrize("name", find_shipped_recipes())
def test_shipped_recipe_matches_its_reference_results(name):
    def load_settings(source):
        document = RecipeDocument.load(source)
        recipe = document.validate_section(Recipe, document.root, document.root)
        # A default, or the code behind a `tuned:` digest, may have changed since the results were made.
        settings = recipe.model_dump(exclude={"engines": True, "training": True, "tuned": {"__all__": {"setting"}}})
        return settings, [(entry.lr, entry.training) for entry in recipe.engines], recipe.training

    experiments = load_tester(name).comparison.experiments.values()
    *shipped, shipped_training = load_settings(name)
    *stored, stored_training = load_settings(REFERENCE_DIRECTORY / name / "recipe.yaml")
    assert shipped == stored
    assert shipped_training.model_dump(exclude_unset=True).items() <= stored_training.model_dump().items()
    assert experiments
    assert not any(experiment.unfinished_count for experiment in experiments)


@pytest.mark.parametrize("page", PAGES)
def test_links_resolve(page):
    links = find_links(page)
    assert links
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path.name, anchor) for path, anchor in links if anchor and anchor not in find_anchors(path)] == []


def test_readme_links_every_docs_page():
    assert set(ROOT.glob("docs/*.md")) <= {path for path, _ in find_links("README.md")}


def test_engines_page_lists_every_builtin_option():
    engines = [
        engine
        for engine in seqbench.list_engines()
        if engine.name and f"[`{engine.name}`]" in read_page("docs/engines.md")
    ]
    assert len(engines) == len(list(ROOT.glob("plugins/engines/[a-z]*.py")))
    sections = read_section("docs/engines.md", "Options").split("\n### ")
    for engine in engines:
        (section,) = (section for section in sections if f"`{engine.name}`" in section.partition("\n")[0])
        assert [option for option in engine.options if f"`{option}`" not in section] == [], engine.name


@pytest.mark.parametrize("name", [name for name in seqbench.__all__ if name.islower()])
def test_api_page_has_function_signature(name):
    signature = inspect.signature(getattr(seqbench, name), annotation_format=Format.STRING)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    assert f"`{name}{inspect.Signature(parameters)}`" in read_page("docs/api.md")


def test_api_page_lists_every_keyword():
    keywords = [*RunOptions.__optional_keys__, *DataOptions.model_fields]
    assert [keyword for keyword in keywords if f"`{keyword}`" not in read_page("docs/api.md")] == []


@pytest.mark.parametrize("module", ["seqbench.layers", "seqbench.data"])
def test_api_page_lists_module_exports(module):
    first_cells = re.findall(r"^\| (`[^|]+)\|", read_section("docs/api.md", f"`{module}`"), re.MULTILINE)
    assert sorted(re.findall(r"`(\w+)`", "".join(first_cells))) == sorted(import_module(module).__all__)


@pytest.mark.slow
def test_api_page_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in CODE_BLOCK.findall(read_page("docs/api.md")):
        if language == "python":
            exec(compile(code, "docs/api.md", "exec"), namespace)

    results, selection, predictor = namespace["results"], namespace["selection"], namespace["predictor"]
    assert not results.failed
    assert results.page.is_file()
    assert predictor.predict(["order 7 is late", "order 7 is unpaid"]) == ["post", "bank"]
    assert namespace["encoded"].summary.shape == (1, predictor.record.width)
    assert selection.validation == {"mlp": 100}
    assert selection.frame.metric[0] == "late_recall"

    plan = seqbench.dry_run(namespace["recipe"])
    assert list(plan.done) == [1]
    assert [column for column in plan if f"`{column}`" not in read_section("docs/api.md", "`run` and `dry_run`")] == []

    stored_results = read_results(results.directory)
    namespace["tickets"].to_csv("tickets.csv", index=False)
    objects = {
        "run": results,
        "compare": selection,
        "load": predictor,
        "score_file": seqbench.score_file("model", "tickets.csv"),
        "evaluate": seqbench.evaluate("model", "tickets.csv"),
        "check": seqbench.check("parity"),
        "explain": seqbench.explain("model", "order 7 is late"),
        "read_results": stored_results,
    }
    rows = re.findall(r"^\| (?:`(\w+)`[^|]*)?\| (`\.[^|]+)\|", read_section("docs/api.md", "Result objects"), re.M)
    assert {function for function, _ in rows if function} == objects.keys()
    for function, attributes in rows:
        if function:  # an empty first cell continues the row above
            result = objects[function]
        assert [name for name in re.findall(r"`\.(\w+)", attributes) if not hasattr(result, name)] == []
