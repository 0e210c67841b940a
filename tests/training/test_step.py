"""Schedules, and the division of a step into micro-batches."""

import math

import numpy as np
import pytest
import torch

import seqbench
from seqbench.model.model import collate_batch
from seqbench.options import TrainingOptions
from seqbench.training.step import compute_loss, compute_lr_scale, create_micro_batches, get_evenly_spaced_steps

EXPECTED_DECAY = {
    "linear": [1, 3 / 4, 2 / 4, 1 / 4],
    "cosine": [1, math.cos(math.pi / 8) ** 2, 1 / 2, math.sin(math.pi / 8) ** 2],
    "constant": [1, 1, 1, 1],
    "inverse_sqrt": [math.sqrt(2 / count) for count in (3, 4, 5, 6)],
}


@pytest.mark.parametrize("schedule", EXPECTED_DECAY)
def test_schedule_warms_up_and_decays(schedule):
    training = TrainingOptions(schedule=schedule, warmup=1 / 3)
    scales = [compute_lr_scale(step, 6, training) for step in range(6)]
    assert scales == pytest.approx([1 / 2, 1, *EXPECTED_DECAY[schedule]])


def test_evenly_spaced_steps_end_at_the_last():
    assert get_evenly_spaced_steps(3, 10) == [4, 7, 10]
    assert get_evenly_spaced_steps(5, 2) == [1, 2]


@pytest.mark.parametrize(("row_count", "micro_batch_count"), [(64, 1), (64, 3), (2, 3)])
def test_micro_batches_average_to_the_loss_of_the_whole_batch(row_count, micro_batch_count):
    task = {"name": "copy", "max_length": 40, "train_size": 64, "validation_size": 8, "test_size": 8}
    module, datamodule = seqbench.create_modules(task, {"name": "transformer", "width": 8})
    data, rows, device = datamodule.data, np.arange(row_count), torch.device("cpu")
    expected = module.model.compute_loss(collate_batch(data.train, rows, device), 0.1)

    micro_batches = create_micro_batches(data, rows, 0, micro_batch_count, device)
    losses = [compute_loss(module.model, micro_batch, 0.1)[0] for micro_batch in micro_batches]
    torch.testing.assert_close(torch.stack(losses).mean(), expected)
    assert sum(micro_batch.token_count for micro_batch in micro_batches) == data.train.targets.lengths[rows].sum()
    assert row_count < 64 or len(micro_batches[0].batches) > 1


@pytest.mark.parametrize("engine", ["transformer", "decoder_only"])
def test_tied_head_does_not_start_out_predicting_its_input(engine):
    task = {"name": "reverse", "symbols": 20, "train_size": 200, "validation_size": 8, "test_size": 8}
    module, datamodule = seqbench.create_modules(task, engine)
    model = module.model
    batch = collate_batch(datamodule.data.train, np.arange(200), torch.device("cpu"))
    predictions = model.compute_logits(model(batch))[:, 1:4].argmax(2)
    assert (predictions == batch.target[:, :3]).float().mean() < 0.2
