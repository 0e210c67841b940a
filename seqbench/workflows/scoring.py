"""`score_file`: the predictions of stored models for each line or row of a file."""

import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

lazy import pandas as pd

from seqbench.data.conll import CONLL_SUFFIXES, format_conll
from seqbench.data.inputs import create_table_from_lines, extract_new_sources, get_read_options
from seqbench.data.readers.containers import detect_delimiter
from seqbench.data.readers.context import ReadContext, ReadOptions, ReadResult
from seqbench.data.readers.formats import FORMATS_BY_SUFFIX, get_suffix, open_data_source, parse_text
from seqbench.data.readers.step_labels import has_step_labels
from seqbench.data.readers.table import Table, normalize_column_name
from seqbench.data.readers.text import create_size_error, decode_text, read_bytes, read_text, split_lines
from seqbench.data.tables import AddedColumns, check_output_path, write_table
from seqbench.data.tokenizers import Tokenizer
from seqbench.errors import InputError
from seqbench.model.generation import SamplingOptions
from seqbench.model.inference import Prediction
from seqbench.registry.loader import Plugin
from seqbench.store.ownership import write_files
from seqbench.task import Shape
from seqbench.workflows.predictor import Predictor, load_stored_models
from seqbench.workflows.stepwise import predict_steps

_PLAIN_TEXT_OPTIONS = {"encoding", "max_megabytes", "decimal"}
"""The read options that also apply to plain lines. Passing any other one means that the input is a table."""


@dataclass(frozen=True)
class ScoredTable:
    """An input table, with each model's prediction for each row."""

    table: Table
    predictions: dict[str, list[Prediction | None]]
    """By engine label, which is "" for a model directory. A row without an input has None."""
    is_plain_text: bool
    """Whether the input had one source per line, and no columns."""

    @property
    def frame(self) -> pd.DataFrame:
        """The input's columns, then a prediction and a confidence column for each model."""
        frame = pd.DataFrame(self.table.typed_rows or self.table.rows, columns=self.table.names, dtype=object)
        return frame.apply(_infer_column_type).assign(**self.build_added_columns())

    def build_added_columns(self) -> AddedColumns:
        """Return the prediction and confidence columns, under names that do not collide with the input's."""
        input_names, columns = set(map(normalize_column_name, self.table.names)), {}
        for label, predictions in self.predictions.items():
            rankings = [(prediction, *prediction.alternatives) if prediction else () for prediction in predictions]
            for rank in range(max([1, *map(len, rankings)])):
                ranked = [ranking[rank] if ranking else None for ranking in rankings]
                values = [item and item.value for item in ranked]
                confidences = [
                    round(item.confidence, 4) if item and item.confidence is not None else None for item in ranked
                ]
                for name, column in (("prediction", values), ("confidence", confidences)):
                    name = f"{label} {name}{f'_{rank + 1}' if rank else ''}".strip()
                    while normalize_column_name(name) in input_names:
                        name = f"new_{name}"
                    columns[name] = column
        return columns

    def list_notes(self) -> list[str]:
        """List the warnings about skipped rows and truncated outputs."""
        columns, context = list(self.predictions.values()), self.table.context
        empty_lines = [
            line for line, prediction in zip(self.table.line_numbers, columns[0], strict=True) if prediction is None
        ]
        if empty_lines:
            context = replace(context, skipped=context.skipped | {"no input, so no prediction": empty_lines})
        notes = list(context.format_notes())
        if truncated_count := sum(prediction.truncated for column in columns for prediction in column if prediction):
            notes.append(f"{truncated_count:,} outputs were truncated at the maximum length.")
        return notes


def score_file(
    folder: str | Path,
    path: str | Path | None = None,
    *,
    out: str | Path | None = None,
    task: str | None = None,
    plugins: Sequence[Plugin] = (),
    bits: bool = False,
    beam: int | None = None,
    top_classes: int | None = None,
    force: bool = False,
    **options: Any,
) -> ScoredTable:
    """Predict for each line or row of a file. A language model continues each text.

    Args:
        folder: A model directory, or a results directory to predict with each of its engines.
        path: The input file. None or "-" reads standard input.
        out: A file to write the input's columns and the predictions to. Its suffix selects the format.
        task: The label of the task to use from a results directory.
        plugins: Plugin files or classes for engines that are not installed.
        bits: With a language model, return each text's negative log-likelihood in bits instead of a continuation.
        beam: The beam size of an N-to-M model.
        top_classes: With a classifier, the number of classes to give for each input, most probable first.
        force: Replace `out` even if seqbench did not write it.
        **options: Fields of `ReadOptions` and of `SamplingOptions`.
    """
    input_path = None if path is None or path == "-" else Path(path)
    if output_path := None if out is None else Path(out):
        check_output_path(output_path, input_path, force)
    predictors = load_stored_models(Path(folder), task, plugins)
    sampling = {name: options.pop(name) for name in SamplingOptions.model_fields if name in options}
    if bits and sampling:
        raise InputError(f"`bits` generates no text, so it cannot be combined with `{next(iter(sampling))}`.")
    shapes = {predictor.preprocessor.shape for predictor in predictors.values()}
    if (bits or sampling) and Shape.LANGUAGE_MODEL not in shapes:
        raise InputError(f"`{next(iter(sampling), 'bits')}` needs a language model, and {folder} contains none.")
    is_conll_output = output_path is not None and output_path.suffix.lower() in CONLL_SUFFIXES
    if output_path and is_conll_output:
        _check_taggers(list(predictors.values()), output_path)
    stdin_content = b"" if input_path else _read_stdin(options.get("max_megabytes", ReadOptions().max_megabytes))

    columns, parsed_inputs = {}, {}
    for label, predictor in predictors.items():
        read_options = get_read_options(predictor.preprocessor, predictor.record.task.reading, options)
        predict = partial(predictor.predict_with_confidence, beam=beam, top_classes=top_classes)
        if read_options.horizon or has_step_labels(read_options):
            table, is_plain_text = _open_input(input_path, stdin_content, read_options, {"time"})
            table, columns[label] = predict_steps(table, predict, "source" in options)
            continue
        if read_options not in parsed_inputs:
            table, is_plain_text = _open_input(input_path, stdin_content, read_options, set(options))
            parsed_inputs[read_options] = table, is_plain_text, *extract_new_sources(table, "source" in options)
        table, is_plain_text, sources, rows_by_source = parsed_inputs[read_options]
        indices = [index for index, source in enumerate(sources) if source is not None]
        inputs: list[Any] = [sources[index] for index in indices]
        if predictor.preprocessor.shape == Shape.LANGUAGE_MODEL and not bits and beam is None and top_classes is None:
            predictions = [Prediction(text) for text in predictor.continuations(inputs, **sampling)]
        else:
            predictions = predict(inputs)
        column: list[Prediction | None] = [None] * len(table.rows)
        for index, prediction in zip(indices, predictions, strict=True):
            for row_index in rows_by_source[index]:
                column[row_index] = prediction
        columns[label] = column
    if len({len(column) for column in columns.values()}) > 1:
        raise InputError(f"the tasks in {folder} parse this file differently. Select one with `task`.")

    scored = ScoredTable(table, columns, is_plain_text)
    if output_path and is_conll_output:
        tag_columns = list(scored.build_added_columns().values())[::2]
        text = format_conll(table, sources, tag_columns, output_path.suffix.lower(), input_path)
        write_files(output_path.parent, {output_path.name: text}, force)
    elif output_path:
        write_table(table, scored.build_added_columns(), output_path, input_path, force)
    return scored


def _check_taggers(predictors: Sequence[Predictor], output_path: Path) -> None:
    for preprocessor in (predictor.preprocessor for predictor in predictors):
        if preprocessor.shape != Shape.N_TO_N or not isinstance(preprocessor.source, Tokenizer):
            raise InputError(f"`out={output_path}`: CoNLL needs a model that tags words. Choose another suffix.")
    if output_path.suffix.lower() == ".conllu" and len(predictors) > 1:
        raise InputError(f"`out={output_path}`: CoNLL-U has room for one model. Pass a run directory, or use .conll.")


def _infer_column_type(column: pd.Series) -> pd.Series:
    """Integers beside a missing value stay objects, because pandas would round them to floats."""
    return column if column.hasnans and pd.api.types.infer_dtype(column) == "integer" else column.infer_objects()


def _read_stdin(max_megabytes: int) -> bytes:
    max_bytes = max_megabytes * 1_000_000
    if len(content := sys.stdin.buffer.read(max_bytes + 1)) > max_bytes:
        raise create_size_error("standard input", max_megabytes)
    return content


def _open_input(
    path: Path | None, stdin_content: bytes, options: ReadOptions, explicit_names: set[str]
) -> tuple[Table, bool]:
    """Return the input as a table, and whether it is plain lines.

    It is plain lines unless its suffix, its content or one of the options in `explicit_names` indicates a table.
    """
    suffix = get_suffix(path) if path else ""
    may_be_table = options.format != "text"
    is_table = may_be_table and bool(explicit_names - _PLAIN_TEXT_OPTIONS or options.sequence_id)
    parsed: Table | ReadResult
    if path and suffix == ".conll" and (untagged := _read_untagged_words(path, options)):
        parsed = untagged
    elif path and may_be_table and (is_table or path.is_dir() or suffix in (*FORMATS_BY_SUFFIX, ".tsv")):
        parsed = open_data_source(path, options, keep_blank=True)
    else:
        context = ReadContext(path.name if path else "standard input", path.parent if path else Path(), options)
        content = read_bytes(path, options.max_megabytes) if path else stdin_content
        text = decode_text(content, options.encoding, context.name)
        if not (is_table or (path and may_be_table and _has_columns(text, options))):
            return create_table_from_lines(split_lines(text), context), True
        parsed = parse_text(text, suffix, context, keep_blank=True)
    if isinstance(parsed, ReadResult):  # CoNLL sentences
        texts = [
            " ".join("_".join(word.split()) for word in example.source)  # a word with a space must stay one word
            if isinstance(example.source, tuple)
            else str(example.target)
            for example in parsed.examples
        ]
        parsed = replace(create_table_from_lines(texts, parsed.context), line_numbers=parsed.line_numbers)
    return parsed, False


def _read_untagged_words(path: Path, options: ReadOptions) -> Table | ReadResult | None:
    """Read a CoNLL file that has only the column of words, or return None if it has more."""
    context = ReadContext(path.name, path.parent, options.model_copy(update={"source": ("1",), "target": "2"}))
    lines = [line.strip() for line in split_lines(read_text(path, context))]
    if any(len(line.split()) > 1 for line in lines):
        return None
    return parse_text("".join(f"{line}\t_\n" if line else "\n" for line in lines), ".conll", context, keep_blank=True)


def _has_columns(text: str, options: ReadOptions) -> bool:
    """Whether the lines have the training file's layout, which may include a label that the model must not read."""
    lines = [line.strip() for line in split_lines(text[:100_000]) if line.strip()]
    if options.pattern:
        return sum(bool(re.fullmatch(options.pattern, line)) for line in lines) > 0.9 * len(lines)
    if options.input in ("series", "image") and "-" in "".join(options.source or ()):
        return bool(lines)
    delimiter, consistent_fraction = detect_delimiter(text)
    return delimiter == "\t" and consistent_fraction > 0.9
