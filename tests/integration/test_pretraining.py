"""Planning and running pretraining and fine-tuning, and sampling from the pretrained model."""

import pytest
import safetensors.torch
import torch

import seqbench
from seqbench.errors import InputError
from seqbench.planning.job import ExecutionOptions
from seqbench.planning.plan import create_plan
from seqbench.recipe import Overrides, Recipe, RecipeDocument
from seqbench.store.reading import read_results
from seqbench.task import Dataset, Example, Shape, Task

NUMBER_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]


def create_counting_text(start, length):
    return " ".join(NUMBER_WORDS[(start + i) % 10] for i in range(length))


def create_dataset(shape, examples, metric):
    return Dataset(shape, examples[8:], examples[:4], examples[4:8], (metric,))


class Counting(Task):
    name, description = "counting", "Counting to ten, again and again."

    def load(self, config):
        return create_dataset(
            Shape.LANGUAGE_MODEL, [Example("", create_counting_text(i, 8)) for i in range(120)], "bits_per_character"
        )


class Pairs(Task):
    name, description = "pairs", "Which of two numbers is larger."

    def load(self, config):
        pairs = [(a, b) for a in range(8) for b in range(8)]
        examples = [Example(f"{NUMBER_WORDS[a]} {NUMBER_WORDS[b]}", str(a > b)) for a, b in pairs]
        return create_dataset(Shape.N_TO_1, examples, "accuracy")


class Swaps(Task):
    name, description = "swaps", "Two numbers, swapped."

    def load(self, config):
        return create_dataset(
            Shape.N_TO_M, [Example(f"{a} {b}", f"{b} {a}") for a in NUMBER_WORDS for b in NUMBER_WORDS], "chrf"
        )


TASKS = [Counting, Pairs, Swaps]


def create_recipe(*engines, tasks=("pairs", "swaps"), steps=2):
    return {
        "name": "staged",
        "pretraining": {"name": "counting", "budget": {"steps": steps, "batch_size": 16}, "lr": 0.02},
        "tasks": list(tasks),
        "engines": list(engines),
        "budget": {"parameters": 6000, "steps": 1, "batch_size": 8},
        "training": {"validations": 1},
        "seeds": 2,
    }


def plan_recipe(keys):
    document = RecipeDocument.load(keys)
    return create_plan(document, document.validate_section(Recipe, document.root, document.root), "cpu", plugins=TASKS)


def test_engines_get_default_objectives_and_controls_share_tokenizer(tmp_path):
    names = ["decoder_only", "mamba", "encoder_only", "transformer", "lstm"]
    keys = create_recipe(*({"name": name, "sweep": {"pretrained": [False, True]}} for name in names))
    keys["budget"]["parameters"] = 30_000
    plan = plan_recipe(keys)
    jobs = plan.create_pretraining_jobs(ExecutionOptions(tmp_path))
    shapes = {job.spec.engine.name: job.spec.task.shape for job in jobs}
    assert shapes == dict(zip(names, ["language-model"] * 2 + ["n-to-n", "n-to-m", "n-to-m"], strict=True))
    for control, pretrained in zip(plan.experiments[::2], plan.experiments[1::2], strict=True):
        assert control.task.data is pretrained.task.data
        assert control.task.data.preprocessor.source == pretrained.pretraining.task.data.preprocessor.target
        assert control.size.width == pretrained.size.width
        assert (control.pretraining, control.engine.info.pretraining) == (
            None,
            None,
        ) and pretrained.engine.info.pretraining


def test_invalid_pretraining_is_rejected_during_planning():
    with pytest.raises(InputError, match=r"cannot transfer.*were not pretrained"):
        plan_recipe(create_recipe({"name": "lstm", "pretrained": "masked-tokens", "width": 8}, tasks=["swaps"]))
    with pytest.raises(InputError, match="needs a 'pretraining' section"):
        plan_recipe(create_recipe({"name": "lstm", "pretrained": True}) | {"pretraining": None})
    with pytest.raises(InputError, match="unknown objective 'next-token'"):
        plan_recipe(create_recipe({"name": "encoder_only", "pretrained": "next-token"}))


def test_engine_can_be_restricted_to_tasks():
    plan = plan_recipe(create_recipe({"name": "lstm", "tasks": ["swaps"]}))
    assert [experiment.task.info.label for experiment in plan.experiments] == ["swaps"]
    assert [record.task for record in plan.create_manifest("").cells] == ["swaps"]
    with pytest.raises(InputError, match="Did you mean 'swaps'"):
        plan_recipe(create_recipe({"name": "lstm", "tasks": ["swap"]}))


def test_overriding_swept_option_drops_its_claims():
    document = RecipeDocument.load("pretraining")
    Overrides(settings={"banking77.budget.examples": 500}).apply_to(document)
    assert {claim["task"] for claim in document.root["claims"]} == {"multi30k examples=1000"}


def test_pretraining_steps_change_only_fine_tuning_run_ids():
    engine = {"name": "decoder_only", "sweep": {"pretrained": [False, True]}}
    short_ids, long_ids = (
        [
            experiment.create_spec(seed=1).id
            for experiment in plan_recipe(create_recipe(engine, steps=steps)).experiments[:2]
        ]
        for steps in (2, 3)
    )
    assert short_ids[0] == long_ids[0] and short_ids[1] != long_ids[1]


@pytest.fixture(scope="module")
def results_directory(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("staged")
    shared_options = {"pretrained": True, "lr": 1e-9, "width": 16, "layers": 1, "positions": "learned"}
    engines = [{"name": name, **shared_options} for name in ("decoder_only", "encoder_only", "transformer")]
    seqbench.run(create_recipe(*engines, steps=50) | {"seeds": 1}, plugins=TASKS, out=output_directory, debug=True)
    return output_directory


@pytest.mark.slow
def test_fine_tuning_starts_from_stored_pretrained_weights(results_directory):
    runs = read_results(results_directory).runs
    assert len(runs) == 4
    for (_, engine, _), run in runs.items():
        (pretraining_directory,) = results_directory.glob(f"runs/pretraining_counting/{engine}/*")
        pretrained, fine_tuned = (
            safetensors.torch.load_file(directory / "model.safetensors")
            for directory in (pretraining_directory, run.directory)
        )
        for name, weight in pretrained.items():
            torch.testing.assert_close(fine_tuned.get(name, fine_tuned.get("ends.source.weight")), weight)


@pytest.mark.slow
def test_resolved_recipe_preserves_pretraining(results_directory):
    rows = seqbench.dry_run(results_directory / "recipe.yaml", plugins=TASKS, out=results_directory)
    assert rows["done"].tolist() == [1] * 4


@pytest.mark.slow
def test_generation_continues_beyond_context_length(results_directory):
    (directory,) = results_directory.glob("runs/pretraining_counting/decoder_only/*")
    model = seqbench.load(directory)
    assert model.continuations(["two three"], length=4, temperature=0) == [" four five six seven"]
    assert model.continuations(["two three"], length=4, temperature=9, top_k=1) == [" four five six seven"]
    samples = [model.continuations([""], length=40, temperature=3, seed=seed)[0] for seed in (1, 1, 2)]
    assert samples[0] == samples[1] != samples[2] and "⏎" not in samples[0]
    assert model.record.max_length < 40 <= len(samples[0].split())
    with pytest.raises(InputError, match="temperature"):
        model.continuations(["one"], temperature=-1)
