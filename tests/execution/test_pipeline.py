"""What a finished run stores."""

import shutil

import numpy as np
import pytest
from seqbench.plugins.tasks.generated import seqbench_tasks

import seqbench
from seqbench.data.encoding import encode_split
from seqbench.model.inference import compute_mean_loss


def test_stored_weights_are_those_of_best_step(workspace):
    workspace.recipe |= {"seeds": 1, "budget": {"steps": 40, "batch_size": 1}, "training": {"validations": 40}}
    workspace.run(set={"faulty.lr": 1, "training.patience": 1})
    run = workspace.read_run()
    losses = {point.step: point.validation_loss for point in run.curve()}
    best_step = run.record.outcome.best_step
    assert losses[best_step] != pytest.approx(run.curve()[-1].validation_loss, rel=1e-3)

    task_class = next(task for task in seqbench_tasks() if task.name == "sort")
    examples = task_class().load(task_class.Config(**run.record.task.options)).validation
    predictor = seqbench.load(run.directory, plugins=workspace.recipe["plugins"])
    split = encode_split(predictor.preprocessor, examples)
    assert compute_mean_loss(predictor.model, split, np.arange(len(split))) == pytest.approx(
        losses[best_step], rel=1e-5
    )


def test_curve_sample_adds_points_and_changes_no_result(workspace, monkeypatch):
    workspace.recipe |= {"seeds": 1, "budget": {"steps": 100, "batch_size": 8}, "training": {"dropout": 0.1}}
    workspace.run()
    run = workspace.read_run()
    weights, outcome = run.read_file("model.safetensors"), run.record.outcome
    assert [point.step for point in run.curve() if point.sample_loss] == [4, 28, 52, 76, 100]
    assert outcome.validation_sample_size == min(500, run.record.task.sizes["validation"])
    assert 0 < 5 * outcome.curve_sample_size < 0.06 * 100 * 8

    monkeypatch.setattr("seqbench.training.curve.CurveSample.from_spec", lambda spec, data: None)
    shutil.rmtree(workspace.out)
    workspace.run()
    run = workspace.read_run()
    assert not any(point.sample_loss for point in run.curve())
    assert (run.read_file("model.safetensors"), run.record.outcome.scores) == (weights, outcome.scores)
