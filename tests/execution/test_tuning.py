"""Search spaces, budgets of FLOPs and seconds, and users' callbacks and loggers."""

import shutil
from collections import Counter
from types import SimpleNamespace

import pandas as pd
import pytest
from lightning.pytorch.callbacks import EarlyStopping

import seqbench
from seqbench.errors import InputError
from seqbench.execution.tuning import CALIBRATION_STEPS, get_next_exponents
from seqbench.store import files
from seqbench.store.reading import read_manifest, read_run
from seqbench.store.records import MetricInfo

STOP_CALLBACK = """
import lightning.pytorch as pl

class Stop(pl.Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.global_step == self.step
"""


@pytest.fixture(autouse=True)
def _use_one_seed(workspace):
    workspace.recipe["seeds"] = 1


def read_trials(workspace):
    return [read_run(path.parent).record for path in workspace.out.glob("trials/*/*/*/run.json")]


def create_trials(scores):
    """Stand-ins for trials of a two-class task with 400 validation examples, by exponent."""
    metric = MetricInfo(name="accuracy", title="Accuracy (%)", higher_is_better=True, version="1")
    task = SimpleNamespace(metrics=[metric], baselines={"majority": {"validation": {"accuracy": 50}}})
    task.sizes = {"validation": 400}
    return {
        exponent: SimpleNamespace(
            task=task, outcome=score and SimpleNamespace(scores={"validation": {"accuracy": score}}, validation_loss=1)
        )
        for exponent, score in scores.items()
    }


@pytest.mark.parametrize(
    ("scores", "remaining_count", "expected"),
    [
        ({-1: 60, 0: 80, 1: 70}, None, []),
        ({-1: 60, 0: 70, 1: 80}, None, [2]),
        ({-1: 49, 0: 53, 1: 50}, None, [-2, 2]),  # all at chance
        ({-1: None, 0: None, 1: None}, None, [-2]),  # all diverged
        (dict.fromkeys(range(-5, 6), 50), None, []),
        ({-1: 60, 0: 80, 1: 70}, 3, [-0.5, 0.5]),
        ({-1: 60, 0: 70, 1: 80}, 0, []),
    ],
)
def test_next_learning_rates(scores, remaining_count, expected):
    assert get_next_exponents(create_trials(scores), remaining_count) == expected


def test_search_gives_equal_trials_and_its_choice_is_trained_stored_and_reused(workspace):
    space = {"layers": [1, 2], "training.optimizer": ["adamw", "muon"]}
    engines = [{"name": "gru", "width": 8, "search": space}, {"name": "faulty", "width": 8}]
    workspace.recipe |= {"engines": engines, "budget": {"steps": 4}, "training": {"validations": 1}}
    workspace.run(tune=True)
    trials = read_trials(workspace)
    assert Counter(trial.engine.name for trial in trials) == {"gru": 7, "faulty": 7}
    assert all(list(trial.outcome.scores) == ["validation"] for trial in trials)

    best = max(
        (trial for trial in trials if trial.engine.name == "gru"),
        key=lambda trial: (trial.outcome.scores["validation"]["exact_match"], -trial.outcome.validation_loss),
    )
    record = workspace.read_run("gru").record
    assert (record.lr, record.engine.options, record.training) == (best.lr, best.engine.options, best.training)
    chosen = {"layers": best.engine.options["layers"], "training.optimizer": best.training.optimizer.name}
    assert read_manifest(workspace.out).cells[0].chosen == chosen
    assert len(seqbench.load(workspace.read_run("gru").directory).predict(["1 2"])) == 1

    resolved = shutil.copy(workspace.out / files.RECIPE, workspace.out / "copy.yaml")
    plan = seqbench.dry_run(resolved, out=workspace.out)
    assert plan.tuned.all() and plan.done.all()
    assert not seqbench.dry_run(resolved, out=workspace.out, set={"trials": 8}).tuned.any()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"search": {"layer": [1]}}, "'layers'"),
        ({"search": {"layers": [1, 0]}}, "greater than 0"),
        ({"search": {"layers": [1, 2]}, "layers": 3}, "both set and searched"),
        ({"search": {"width": [8, 9]}}, "cannot be searched"),
        ({"search": {"layers": [1, 2]}, "lr": 0.1}, "takes no lr"),
        ({"training": {"optimizer": "moun"}}, "'muon'"),
        ({"training": {"optimizer": {"name": "sgd", "betas": [0, 0]}}}, "optimizer 'sgd'.*'betas'"),
    ],
)
def test_invalid_engine_entry_raises(workspace, entry, message):
    with pytest.raises(InputError, match=message):
        seqbench.dry_run(workspace.recipe | {"engines": [{"name": "gru", **entry}]})


def test_code_edit_makes_an_engine_untuned_and_a_comment_does_not(workspace, monkeypatch):
    source = workspace.recipe["plugins"][0]
    monkeypatch.syspath_prepend(source.rpartition("/")[0])
    plugin = workspace.root / "edited.py"
    shutil.copy(source, plugin)
    workspace.recipe |= {"plugins": [str(plugin)], "budget": {"steps": 2}, "trials": 4}
    workspace.run(tune=True)
    resolved, text = workspace.out / files.RECIPE, plugin.read_text(encoding="utf-8")
    tuned_lr = workspace.read_run().record.lr
    for edited, is_tuned in ((text + "# a comment\n", True), (text.replace("tanh", "sigmoid"), False)):
        plugin.write_text(edited, encoding="utf-8")
        plan = seqbench.dry_run(resolved, out=workspace.out)
        assert (plan.tuned[0], plan.lr[0]) == (is_tuned, tuned_lr)


def test_flop_budget_gives_each_engine_the_steps_that_fit(workspace):
    engines = [{"name": "faulty", "label": f"width-{width}", "width": width} for width in (8, 16)]
    workspace.recipe |= {"engines": engines, "budget": {"flops": 2e6, "batch_size": 10}}
    workspace.recipe["tasks"] = [workspace.recipe["tasks"][0] | {"min_length": 4}]
    plan = seqbench.dry_run(workspace.recipe, set={"budget.flops": (2e6, 4e6)})
    # 10 examples of 5 positions pass through a [D, D] layer and a head of 6 symbols and 2 special tokens.
    step_flops = [3 * 2 * 10 * 5 * (width * width + width * 8) for width in (8, 16)]
    assert plan.steps.tolist() == [int(flops / cost) for flops in (2e6, 4e6) for cost in step_flops]
    workspace.run()
    assert [workspace.read_run(entry["label"]).record.outcome.steps for entry in engines] == plan.steps[:2].tolist()
    assert seqbench.dry_run(workspace.recipe, steps=7).steps.tolist() == [7, 7]
    with pytest.raises(InputError, match="only one of"):
        seqbench.dry_run(workspace.recipe | {"budget": {"flops": 1e9, "steps": 5}})


def test_seconds_budget_is_calibrated_once(workspace, capsys):
    workspace.recipe["budget"] = {"seconds": 0.05}
    assert pd.isna(seqbench.dry_run(workspace.recipe, out=workspace.out).steps[0])
    workspace.run()
    (calibration,) = read_trials(workspace)
    expected = max(1, round(0.05 * CALIBRATION_STEPS / calibration.outcome.train_seconds))
    assert workspace.read_run().record.outcome.steps == expected
    plan = seqbench.dry_run(workspace.out / files.RECIPE, out=workspace.out)
    assert (plan.steps[0], plan.done[0]) == (expected, 1)


def test_callbacks_enter_the_run_id_and_loggers_do_not(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)
    (workspace.root / "stopping.py").write_text(STOP_CALLBACK, encoding="utf-8")
    logger = {"class_path": "lightning.pytorch.loggers.CSVLogger", "init_args": {"save_dir": "{run_directory}"}}

    def count_cached(**options):
        return seqbench.dry_run(workspace.recipe, out=workspace.out, **options).done[0]

    def stop_at(step):
        return [{"class_path": "stopping.Stop", "init_args": {"step": step}}]

    workspace.run(callbacks=stop_at(5), loggers=[logger])
    run = workspace.read_run()
    assert (run.record.outcome.steps, run.record.callbacks) == (5, ["Stop(step=5)"])
    assert pd.read_csv(next(run.directory.rglob("metrics.csv"))).train_loss.count() == 5
    assert [count_cached(callbacks=stop_at(5)), count_cached(callbacks=stop_at(6)), count_cached()] == [1, 0, 0]

    workspace.run(callbacks=[EarlyStopping("validation_loss", min_delta=100, patience=1)])
    assert workspace.read_run().record.outcome.steps == 8
    for patience, expected in ((1, 1), (2, 0)):
        assert count_cached(callbacks=[EarlyStopping("validation_loss", min_delta=100, patience=patience)]) == expected


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ({"class_path": "lightning.pytorch.callbacks.Missing"}, "cannot import"),
        ({"class_path": "pathlib.Path"}, "not a subclass"),
        ({"class_path": "lightning.pytorch.callbacks.EarlyStopping", "init_args": {"monitr": "x"}}, "init_args"),
        (EarlyStopping, "neither an instance"),
    ],
)
def test_invalid_callback_raises(workspace, callback, message):
    with pytest.raises(InputError, match=message):
        seqbench.dry_run(workspace.recipe, callbacks=[callback])
