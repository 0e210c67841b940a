"""seqbench's model, batches and optimizer in a plain loop, without Lightning, LR schedule, seeding or logging."""

import gc
from itertools import islice

import torch
from job import StepTimer, job, read_corpus_lines

from seqbench.data.batching import iterate_training_batches
from seqbench.data.encoding import encode_dataset
from seqbench.engine import Setup
from seqbench.model.model import Model, count_parameters
from seqbench.options import BudgetOptions, TrainingOptions
from seqbench.registry.loader import Registry
from seqbench.task import Dataset, Example, Shape
from seqbench.training.parameters import FlatParameters
from seqbench.training.step import compute_loss, create_micro_batches

examples = [Example(*line.split("\t")) for line in read_corpus_lines("train.tsv")]
dataset = encode_dataset(Dataset(Shape.N_TO_M, examples, examples[:1], examples[:1], metrics=("chrf",)))
gc.freeze()  # as a worker does

torch.manual_seed(1)
engine, device = Registry().engines[job.engine], torch.device("cpu")
setup = Setup(job.width, Shape.N_TO_M, dataset.max_length, job.dropout)
model = Model(engine, engine.Config(layers=job.layers, heads=job.heads), setup, dataset.preprocessor)
training, timer, optimizer_plugin = TrainingOptions(), StepTimer(), Registry().optimizers["adamw"]()
parameters = FlatParameters(model, torch.float32)
flat_tensors = parameters.list_optimizer_parameters(training.weight_decay, concatenate=True)
optimizer = optimizer_plugin.create(optimizer_plugin.Config(), flat_tensors, 0.003)
row_batches = iterate_training_batches(dataset.train, BudgetOptions(batch_size=job.batch_size), seed=1)
for step, rows in enumerate(islice(row_batches, job.steps)):
    (micro_batch,) = create_micro_batches(dataset, rows, step, 1, device)
    parameters.clear_gradients()
    compute_loss(model, micro_batch, training.label_smoothing)[0].backward()
    parameters.gather_gradients()
    parameters.clip_gradient(1.0)
    optimizer.step()
    timer.record_step(micro_batch.token_count)
timer.print_result(count_parameters(model))
