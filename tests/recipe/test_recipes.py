"""Recipe validation, overrides and sweeps, through `dry_run`."""

import pytest

import seqbench
from seqbench.errors import InputError
from seqbench.planning.entries import configure_tasks, plan_engines
from seqbench.recipe import Recipe, RecipeDocument, find_shipped_recipes
from seqbench.recipe.overrides import parse_setting
from seqbench.registry.loader import Registry

RECIPE = """\
name: example
tasks:
  - {name: sort, max_length: 6, train_size: 200, validation_size: 20, test_size: 20}
engines:
  - lstm
  - name: transformer
    label: one-head
    heads: 1
    norm: pre
    lr: {sort: 3e-3}
budget: {parameters: 20_000, steps: 4, batch_size: 8}
seeds: 2
claims:
  - {text: Attention sorts better, task: sort, better: one-head, than: lstm}
"""


@pytest.fixture
def plan_recipe(tmp_path):
    def plan_recipe(text=RECIPE, **options):
        (tmp_path / "r.yaml").write_text(text, encoding="utf-8")
        return seqbench.dry_run(tmp_path / "r.yaml", out=tmp_path / "out", **options).set_index("engine")

    return plan_recipe


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "line", "hint"),
    [
        ("seeds:", "seed:", 12, "'seeds'"),
        ("engines:", "engine:", 4, "'engines'"),
        ("- lstm", "- lstn", 5, "'lstm'"),
        ("name: sort", "name: srot", 3, "'sort'"),
        ("max_length", "max_lenght", 3, "'max_length'"),
        ("heads:", "head:", 8, "'heads'"),
        ("label:", "lable:", 7, "'label'"),
        ("norm: pre", "norm: pree", 9, "'pre'"),
        ("heads: 1", "heads: many", 8, "'many'"),
        ("heads: 1", "heads: 0", 8, "greater than 0"),
        ("steps:", "step:", 11, "'steps'"),
        ("{sort: 3e-3}", "{sotr: 3e-3}", 10, "'sort'"),
        ("better: one-head", "better: one-haed", 14, "'one-head'"),
        ("heads: 1", "heads:\xa01", 9, "no-break spaces"),
        ("label: one-head", "label: lstm", 6, "listed twice"),
        ("norm: pre", "heads: 2", 9, "duplicate key"),
        ("batch_size: 8", "batch_size: 8, batch_tokens: 99", 11, "not both"),
        ("20_000", "10", 5, "nearest sizes"),
        ("20_000", "10_000_000_000_000", 5, "memory"),
    ],
)
def test_recipe_error_gives_line_number_and_hint(plan_recipe, valid_text, invalid_text, line, hint):
    with pytest.raises(InputError) as error:
        plan_recipe(RECIPE.replace(valid_text, invalid_text))
    assert f"r.yaml:{line}: " in str(error.value)
    assert hint in str(error.value).split("Choose from")[0]


def test_bom_and_crlf_do_not_change_plan(plan_recipe):
    assert plan_recipe("\ufeff" + RECIPE.replace("\n", "\r\n")).equals(plan_recipe())


def test_plan_has_parameter_counts_and_learning_rates(plan_recipe):
    rows = plan_recipe()
    assert rows.parameters.between(18_000, 22_000).all()
    assert rows.lr["one-head"] == 0.003
    assert not rows.tuned.any()


def test_keywords_override_recipe_values(plan_recipe):
    recipe_with_task_steps = RECIPE.replace("max_length: 6", "max_length: 6, budget: {steps: 9}")
    assert set(plan_recipe(recipe_with_task_steps).steps) == {9}
    rows = plan_recipe(recipe_with_task_steps, engines="one-head,gru", steps=7, seeds=1, set={"transformer.width": 12})
    assert (list(rows.index), set(rows.steps), rows.width["one-head"]) == (["one-head", "gru"], {7}, 12)
    with pytest.raises(InputError, match=r"`set\['lstm\.layer'\]`: .*'layers'"):
        plan_recipe(set={"lstm.layer": 2})


def test_sweeps_expand_to_all_combinations(plan_recipe):
    rows = plan_recipe(set=dict(map(parse_setting, ["one-head.heads=1,2", "budget.steps=3,5"])))
    assert list(rows.index[:3]) == ["lstm", "one-head heads=1", "one-head heads=2"]
    assert list(rows.steps) == [3, 3, 3, 5, 5, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RECIPE.replace("seeds: 2", "seeds: 1000000"), "the limit is 10,000"),
        (RECIPE + "#" * 1_000_000, "exceeds the recipe size limit"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)), "aliases"),
    ],
    ids=["runs", "bytes", "aliases"],
)
def test_oversized_recipe_is_rejected(plan_recipe, text, message):
    with pytest.raises(InputError, match=message):
        plan_recipe(text)


@pytest.mark.parametrize("name", find_shipped_recipes())
def test_shipped_recipes_are_valid(name):
    document, registry = RecipeDocument.load(name), Registry()
    recipe = document.validate_section(Recipe, document.root, document.root)
    engines = {engine.info.label for engine in plan_engines(document, registry)}
    tasks = {variant.label for variant, _, _ in configure_tasks(document, registry)}
    assert recipe.name == name
    for claim in recipe.claims:
        assert {claim.task, claim.than_task or claim.task} <= tasks and {claim.better, claim.than} <= engines
