"""The built-in engines under `torch.compile` and on a GPU, against eager execution on the CPU."""

import copy

import numpy as np
import pytest
import torch

from seqbench.data.encoding import encode_dataset
from seqbench.engine import Setup
from seqbench.execution.local import preserve_global_state
from seqbench.model.inference import predict_split
from seqbench.model.model import Model, collate_batch
from seqbench.options import DecodingOptions, TrainingOptions
from seqbench.registry.loader import Registry
from seqbench.task import Dataset, Example, Shape
from seqbench.training.hardware import configure_torch

ENGINES = {
    name: engine
    for name, engine in Registry().engines.classes.items()
    if name != "huggingface"  # its layers are those of `transformers`
}
GENERATING_ENGINES = [name for name, engine in ENGINES.items() if Shape.N_TO_M in engine.shapes]
SOURCES = [f"w{index}" + " x" * (index % 2) for index in range(600)]  # enough words to select the fused loss
ROWS = np.arange(4)


@pytest.fixture(autouse=True)
def _configure_torch():
    with preserve_global_state():
        configure_torch(TrainingOptions())
        yield


def build_model_and_split(name, dropout=0.0):
    engine = ENGINES[name]
    shape = Shape.N_TO_M if name in GENERATING_ENGINES else Shape.N_TO_1
    examples = [Example(source, source.split()[0]) for source in SOURCES]
    data = encode_dataset(Dataset(shape, examples, examples[:4], examples[:4], ("exact_match",)))
    torch.manual_seed(0)
    return Model(
        engine, engine.Config(layers=1), Setup(8, shape, data.max_length, dropout), data.preprocessor
    ), data.test


def compute_loss_and_gradients(model, split, compute_loss):
    loss = compute_loss(collate_batch(split, ROWS, model.device), 0.1)
    return [loss, *torch.autograd.grad(loss, list(model.parameters()))]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Dynamo detected a call to a `functools.lru_cache`")  # the cached tables are pure
@pytest.mark.parametrize("name", ENGINES)
def test_training_pass_compiles_to_one_graph(name):
    model, split = build_model_and_split(name, dropout=1e-12)  # runs the dropout code, and drops nothing
    torch.compiler.reset()
    # This backend traces the backward pass too, and generates no code.
    compiled_loss = torch.compile(model.compute_loss, fullgraph=True, backend="aot_eager_default_partitioner")
    actual = compute_loss_and_gradients(model, split, compiled_loss)
    torch.testing.assert_close(
        actual, compute_loss_and_gradients(model, split, model.compute_loss), atol=1e-4, rtol=1e-3
    )


def test_runs_disable_tf32_and_restore_the_callers_setting():
    backends = torch.backends.cudnn, torch.backends.cuda.matmul
    for backend in backends:
        backend.allow_tf32 = True
    with preserve_global_state():
        configure_torch(TrainingOptions())
        assert [backend.allow_tf32 for backend in backends] == [False, False]
    assert [backend.allow_tf32 for backend in backends] == [True, True]


@pytest.mark.gpu
@pytest.mark.parametrize("name", ENGINES)
def test_gpu_loss_and_gradients_match_cpu(name):
    cpu_model, split = build_model_and_split(name)
    models = copy.deepcopy(cpu_model).cuda(), cpu_model
    actual, expected = (compute_loss_and_gradients(model, split, model.compute_loss) for model in models)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-3, check_device=False)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ENGINES)
def test_gpu_training_pass_does_not_synchronize(name, dtype):
    model, split = build_model_and_split(name, dropout=0.1)
    batch = collate_batch(split, ROWS, model.to("cuda", dtype).device)
    model.compute_loss(batch).backward()  # copies the position tables to the device
    torch.cuda.set_sync_debug_mode("error")
    try:
        model.compute_loss(batch).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize("name", GENERATING_ENGINES)
def test_gpu_predictions_match_cpu(name, beam):
    model, split = build_model_and_split(name)
    expected = predict_split(model, split, DecodingOptions(beam=beam))
    actual = predict_split(model.cuda(), split, DecodingOptions(beam=beam))
    assert [prediction.value for prediction in actual] == [prediction.value for prediction in expected]
