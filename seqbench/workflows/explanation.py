"""`explain`: trace one example through an untrained engine or a stored model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from seqbench.data.encoding import EncodedSplit
from seqbench.data.preprocessor import Preprocessor, Standardizer
from seqbench.data.tokenizers import Tokenizer
from seqbench.engine import Setup
from seqbench.errors import InputError, format_unknown_name
from seqbench.evaluation.attribution import measure_gates, measure_influence
from seqbench.evaluation.probes import compute_attention_maps
from seqbench.evaluation.tracing import trace_model
from seqbench.model.model import Batch, Model, collate_batch, count_parameters, evaluation_mode
from seqbench.options import convert_to_list
from seqbench.registry.loader import Plugin, Registry
from seqbench.report.explanation import Answer, Explanation, ModelTrace
from seqbench.store import files
from seqbench.task import Dataset, Example, Shape
from seqbench.workflows.predictor import Predictor, load_stored_models

UNTRAINED_WIDTH = 64
MAX_TOKENS = 64
CONTINUATION_LENGTH = 30


def explain(
    subject: str | Path,
    text: str,
    *,
    target: str | None = None,
    task: str | None = None,
    engines: str | Sequence[str] | None = None,
    plugins: Sequence[Plugin] = (),
) -> Explanation:
    """Trace one example through a model, stage by stage.

    Args:
        subject: An engine's name, to trace it untrained; a model directory; or a results directory, to trace each of
            its engines.
        text: The input: a word or a short sentence.
        target: The decoder's target under teacher forcing. The default is a trained model's prediction, or `text`
            for an untrained engine.
        task: The label of the task to use from a results directory.
        engines: The labels of the engines to trace from a results directory, as a list or separated by commas. The
            default is all.
        plugins: Plugin files or classes for engines that are not installed.
    """
    if not text.strip():
        raise InputError("`text` is empty. Pass a word or a short sentence.")
    labels = convert_to_list(engines)
    if labels and not (Path(subject) / files.MANIFEST).is_file():
        raise InputError(f"`engines` selects from a results directory, and {subject} is not one.")
    if not any((Path(subject) / name).is_file() for name in (files.RUN, files.MANIFEST)):
        return Explanation(text, [_trace_untrained_engine(str(subject), text, target or text, plugins)])
    predictors = load_stored_models(Path(subject), task, plugins, labels)
    traces = [_trace_stored_model(label, predictor, text, target) for label, predictor in predictors.items()]
    return Explanation(text, traces, target)


def _trace_untrained_engine(name: str, text: str, target: str, plugins: Sequence[Plugin]) -> ModelTrace:
    engines = Registry.load_or_raise(plugins).engines
    if name not in engines.classes:
        hint = format_unknown_name("engine", name, engines.classes)
        raise InputError(f"{name} is not a model directory or a results directory, and is an {hint}")
    engine = engines[name]
    shape = next(shape for shape in (Shape.N_TO_M, Shape.N_TO_1, *Shape) if shape in engine.shapes)
    # The vocabulary is fitted on this example. A classifier or a tagger gets two placeholder classes.
    examples = [Example(text, target)]
    if shape in (Shape.N_TO_1, Shape.N_TO_N):
        examples = [Example(text, label if shape == Shape.N_TO_1 else (label,)) for label in ("class A", "class B")]
    preprocessor = Preprocessor.fit(Dataset(shape, examples, examples, examples, metrics=()))
    batch = _encode_example(preprocessor, text, target)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = Model(engine, engine.Config(), Setup(UNTRAINED_WIDTH, shape, 2 * MAX_TOKENS), preprocessor)
    description = (
        f"{engine.idea} Untrained, so its probabilities are arbitrary. Its vocabulary is this example's words."
    )
    return _build_trace(name, name, description, model, batch)


def _trace_stored_model(label: str, predictor: Predictor, text: str, target: str | None) -> ModelTrace:
    record, preprocessor = predictor.record, predictor.preprocessor
    if isinstance(preprocessor.source, Standardizer):
        raise InputError(
            f"the model for {record.task.label} has vector inputs, and explain needs text. Choose another `task`."
        )
    _encode_example(preprocessor, text, target or "")  # rejects an example that is too long, before decoding
    description = f"{record.engine.idea} Trained on {record.task.label}."
    if preprocessor.shape == Shape.LANGUAGE_MODEL:
        answer = Answer(predictor.continuations([text], length=CONTINUATION_LENGTH, temperature=0)[0])
        description += f" Its greedy continuation: “{answer.text}”"
    else:
        (prediction,) = predictor.predict_with_confidence([text])
        value = prediction.value
        answer = Answer(" ".join(map(str, value)) if isinstance(value, tuple) else str(value), prediction.confidence)
        description += f" Its prediction: “{answer.text}”"
    batch = _encode_example(preprocessor, text, target or answer.text, truncate_target=target is None)
    position_count = sum(tokens.shape[1] for tokens in (batch.source, batch.target) if tokens is not None)
    if position_count > predictor.model.engine.setup.max_length:
        raise InputError("`target` exceeds this model's maximum output length for that text. Shorten it.")
    return _build_trace(label or record.engine.label, record.engine.label, description, predictor.model, batch, answer)


def _build_trace(
    label: str, engine_label: str, description: str, model: Model, batch: Batch, answer: Answer | None = None
) -> ModelTrace:
    """An untrained model has no `answer`, and its influence and attention would be arbitrary."""
    with evaluation_mode(model):
        return ModelTrace(
            label,
            engine_label,
            description,
            count_parameters(model),
            list(trace_model(model, batch)),
            gates=measure_gates(model, batch),
            answer=answer,
            influence=measure_influence(model, batch) if answer else None,
            attention=compute_attention_maps(model, batch) if answer else [],
        )


def _encode_example(preprocessor: Preprocessor, text: str, target: str, truncate_target: bool = False) -> Batch:
    """Encode a batch of one example. More than `MAX_TOKENS` tokens is an error, unless `truncate_target` applies."""
    sources = None if preprocessor.source is None else preprocessor.encode_sources([text])
    targets = None
    if isinstance(preprocessor.target, Tokenizer):
        targets = preprocessor.encode_targets([target if sources else text])
    batch = collate_batch(EncodedSplit(sources, targets), np.array([0]), torch.device("cpu"))
    if truncate_target and sources and batch.target is not None:
        batch = batch._replace(target=batch.target[:, :MAX_TOKENS])
    token_count = max(tokens.shape[1] for tokens in (batch.source, batch.target) if tokens is not None)
    if token_count > MAX_TOKENS:
        raise InputError(f"the example has {token_count:,} tokens, and explain shows up to {MAX_TOKENS}. Shorten it.")
    return batch
