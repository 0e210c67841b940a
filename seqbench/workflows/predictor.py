"""`load`: a stored model, verified and ready for inference on inputs in memory."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from seqbench.data.assembly import DataOptions
from seqbench.data.coverage import list_coverage_warnings
from seqbench.data.encoding import EncodedSplit, encode_split
from seqbench.data.inputs import convert_to_sources, get_read_options
from seqbench.data.preprocessor import LabelEncoder, Preprocessor, Standardizer
from seqbench.data.tokenizers import Tokenizer
from seqbench.errors import InputError, format_unknown_name
from seqbench.model.builder import build_model
from seqbench.model.generation import SamplingOptions, generate_continuation
from seqbench.model.inference import Prediction, predict_split, predict_top_classes
from seqbench.model.model import Model
from seqbench.model.verification import verify_outputs
from seqbench.options import DecodingOptions, validate_options
from seqbench.registry.loader import Plugin, Registry
from seqbench.store import files
from seqbench.store.reading import CorruptFileError, read_results, read_run
from seqbench.task import Example, Shape, Target

logger = logging.getLogger(__name__)

MAX_POSITIONS = 16_384

_INHERITED_OPTIONS = {"source_tokens", "target_tokens", "max_length", "too_long", "window", "max_classes", "metric"}
_INHERITED_OPTIONS |= {"validation_share", "test_share", "split_seed"}


class Predictor:
    """A trained model, loaded for inference. Its directory names the engine, and never supplies code.

    Loading raises `InputError` if the engine has been edited so that it computes other outputs from these weights.

    Args:
        directory: A run directory, or a model directory that `train` wrote.
        plugins: Plugin files or classes, if the engine is not installed.
    """

    def __init__(self, directory: str | Path, plugins: Sequence[Plugin] = ()) -> None:
        self.directory = Path(directory)
        for name in (files.RUN, files.TOKENIZER, files.WEIGHTS):
            if not (self.directory / name).is_file():
                raise InputError(f"{directory} is not a model directory: it has no {name}.")
        self.run = read_run(self.directory)
        self.record = self.run.record
        self.preprocessor = Preprocessor.model_validate_json(self.run.read_file(files.TOKENIZER))
        self.registry = Registry.load_or_raise(plugins)
        self._engine_class = self.registry.engines[self.record.engine.name]
        try:
            self.model = self._load_model(self.record.max_length)
            verify_outputs(self.model, self.directory / files.WEIGHTS)
        except CorruptFileError, ImportError, MemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"the engine {self.record.engine.name!r} no longer computes what {directory} was trained with: "
                f"{' '.join(str(error).split()).rstrip('.')}. Restore the engine's earlier code, or train again."
            ) from error

    @property
    def is_classifier(self) -> bool:
        return self.preprocessor.shape == Shape.N_TO_1 and isinstance(self.preprocessor.target, LabelEncoder)

    def predict(self, sources: Any, *, beam: int | None = None) -> list[Target]:
        """Return one prediction per source: text, a class label, tags, a number, or a series' next values.

        Args:
            sources: A DataFrame, or a list of texts, word lists, dictionaries, paths or arrays.
            beam: The beam size of an N-to-M model. The default is that of its run.
        """
        return [prediction.value for prediction in self._predict_sources(sources, beam, None, with_confidence=False)]

    def predict_with_confidence(
        self, sources: Any, *, beam: int | None = None, top_classes: int | None = None
    ) -> list[Prediction]:
        """Return one `Prediction` per source, which has the predicted `value` and the model's `confidence`.

        Args:
            sources: As for `predict`.
            beam: As for `predict`.
            top_classes: Also return a classifier's next most probable classes, as `alternatives`: this many in all.
        """
        return self._predict_sources(sources, beam, top_classes, with_confidence=True)

    def _predict_sources(
        self, sources: Any, beam: int | None, top_classes: int | None, with_confidence: bool
    ) -> list[Prediction]:
        decoding = self._get_decoding_options(beam)
        if top_classes is not None and not self.is_classifier:
            raise InputError(f"`top_classes` needs a classifier, and {self.directory} is not one.")
        if top_classes is not None and top_classes < 1:
            raise InputError(f"`top_classes` must be at least 1, not {top_classes}.")
        if isinstance(sources, str):
            raise InputError("`sources` must be a list, not a string: write predict([text]).")
        if not (sources := convert_to_sources(sources, self.preprocessor, self.record.task.reading)):
            return []
        if self.preprocessor.shape == Shape.LANGUAGE_MODEL:
            split = EncodedSplit(None, self.preprocessor.encode_targets([text or "\n" for text in sources]))
        else:
            split = EncodedSplit(self.preprocessor.encode_sources(sources), None)
        self._ensure_max_length(split.lengths)
        self.warn_of_lost_text(sources)
        if top_classes:
            return predict_top_classes(self.model, split, top_classes)
        predictions = predict_split(self.model, split, decoding, with_confidence=with_confidence)
        if self.preprocessor.shape == Shape.N_TO_N:  # a source without words gets no tags
            return [
                prediction if len(source.split() if isinstance(source, str) else source) else Prediction(())
                for prediction, source in zip(predictions, sources, strict=True)
            ]
        return predictions

    def predict_examples(self, examples: Sequence[Example], beam: int | None = None) -> list[Prediction]:
        """Predict for labelled `examples` exactly as a run does for its test split."""
        split = encode_split(self.preprocessor, examples)
        self._ensure_max_length(split.lengths)
        self.warn_of_lost_text([item.target if split.sources is None else item.source for item in examples])
        return predict_split(self.model, split, self._get_decoding_options(beam))

    def get_data_options(self, overrides: Mapping[str, Any]) -> DataOptions:
        """Return the options with which labelled data is read and split as the training data was, with `overrides`."""
        task = self.record.task
        options = get_read_options(self.preprocessor, task.reading, {}).model_dump(exclude_unset=True)
        if self.preprocessor.shape == Shape.N_TO_1 and not options.get("horizon"):
            options["regression"] = not self.is_classifier
        if task.options.keys() >= _INHERITED_OPTIONS:  # the task read the user's data
            options |= {name: task.options[name] for name in _INHERITED_OPTIONS if task.options[name] is not None}
        return validate_options(DataOptions, options | dict(overrides))

    def continuations(self, prompts: Sequence[str], **sampling: Any) -> list[str]:
        """Generate text after each prompt with a language model.

        Args:
            prompts: The texts to continue.
            **sampling: Fields of `SamplingOptions`: `length`, `temperature`, `top_k` and `seed`.
        """
        if self.preprocessor.shape != Shape.LANGUAGE_MODEL:
            raise InputError(
                f"continuations needs a language model, and {self.directory} has the shape {self.preprocessor.shape}."
            )
        if isinstance(prompts, str):
            raise InputError("`prompts` must be a list, not a string: write continuations([text]).")
        options = validate_options(SamplingOptions, sampling)
        self.warn_of_lost_text(prompts)
        generator = torch.Generator().manual_seed(options.seed)
        return [generate_continuation(self.model, prompt, options, generator) for prompt in prompts]

    def _get_decoding_options(self, beam: int | None) -> DecodingOptions:
        """Return the run's decoding options, with `beam` in place of its beam size if it is given."""
        decoding = self.record.task.protocol.decoding
        if beam is None:
            return decoding
        if self.preprocessor.shape != Shape.N_TO_M:
            raise InputError(f"`beam` needs an n-to-m model, and {self.directory} is {self.preprocessor.shape}.")
        return validate_options(DecodingOptions, decoding.model_dump() | {"beam": beam})

    def warn_of_lost_text(self, texts: Sequence[Any]) -> None:
        """Log how many of the inputs `texts` the tokenizer cannot represent."""
        preprocessor = self.preprocessor
        tokenizer = preprocessor.target if preprocessor.source is None else preprocessor.source
        if isinstance(tokenizer, Tokenizer):
            for warning in list_coverage_warnings(tokenizer, texts):
                logger.warning("%s: %s", self.record.engine.label, warning)

    def _ensure_max_length(self, lengths: np.ndarray) -> None:
        """Rebuild the model with a larger `max_length` if inputs of these `lengths` need it."""
        required_length = int(lengths.max())
        longest_input = f"input {lengths.argmax() + 1} has {required_length:,} positions"
        if required_length > max(MAX_POSITIONS, self.record.max_length):
            raise InputError(f"{longest_input}, and the limit is {MAX_POSITIONS:,}.")
        if self.preprocessor.shape == Shape.N_TO_M:
            required_length += int(self.preprocessor.compute_output_limits(lengths).max())
        if required_length > self.model.engine.setup.max_length:
            try:
                self.model = self._load_model(required_length)
            except RuntimeError as error:
                raise InputError(
                    f"{longest_input}, which exceeds this model's learned positional embeddings. "
                    "Shorten it, or train with `positions: sinusoidal`."
                ) from error

    def _load_model(self, max_length: int) -> Model:
        config = self._engine_class.Config.model_validate(self.record.engine.options)
        spec = self.record.model_copy(update={"max_length": max_length})
        model = build_model(spec, self.preprocessor, self._engine_class, config)
        model.load_state_dict(safetensors.torch.load(self.run.read_file(files.WEIGHTS)))
        return model.eval()


def load(folder: str | Path, plugins: Sequence[Plugin] = ()) -> Predictor:
    """Load a trained model.

    Args:
        folder: A run directory, or a model directory that `train` wrote.
        plugins: Plugin files or classes, if the engine is not installed.
    """
    return Predictor(folder, plugins)


def load_stored_models(
    directory: Path, task: str | None, plugins: Sequence[Plugin], engines: Sequence[str] = ()
) -> dict[str, Predictor]:
    """Load the models in `directory`, by label.

    Args:
        directory: A model directory, whose model has the label "", or a results directory, from which each engine's
            first finished seed is loaded.
        task: The label of the task to load from a results directory, or None for all tasks.
        plugins: Plugin files or classes for engines that are not installed.
        engines: The labels of the engines to load from a results directory. The default is all.
    """
    if not (directory / files.MANIFEST).is_file():
        return {"": load(directory, plugins)}
    results = read_results(directory)
    task_labels = [info.label for info in results.manifest.tasks]
    if task is not None and task not in task_labels:
        raise InputError(f"`task`: {format_unknown_name('task', task, task_labels)}")
    engine_labels = [info.label for info in results.manifest.engines]
    if unknown_labels := [label for label in engines if label not in engine_labels]:
        raise InputError(f"`engines`: {format_unknown_name('engine', unknown_labels[0], engine_labels)}")
    has_several_tasks = not task and len(task_labels) > 1
    predictors: dict[str, Predictor] = {}
    for (task_label, engine_label, _), run in results.runs.items():
        label = f"{task_label}/{engine_label}" if has_several_tasks else engine_label
        is_selected = task in (None, task_label) and engine_label in (engines or engine_labels)
        if is_selected and label not in predictors and (run.directory / files.WEIGHTS).is_file():
            predictors[label] = load(run.directory, plugins)
    if not predictors:
        raise InputError(f"{directory} contains no trained weights. Run its recipe first.")
    if has_several_tasks and any(isinstance(model.preprocessor.source, Standardizer) for model in predictors.values()):
        raise InputError(
            f"the tasks in {directory} have different input types. Select one with `task`: {', '.join(task_labels)}."
        )
    return predictors
