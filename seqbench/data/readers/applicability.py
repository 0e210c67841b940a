"""Rejects a data option that has no effect, since the user then expects another reading than the actual one."""

from collections.abc import Callable, Sequence

from seqbench.data.readers.context import ReadOptions, ReadResult
from seqbench.task import Shape

type _Condition = Callable[[ReadOptions], object]

_CONDITIONS: dict[tuple[str, ...], tuple[str, _Condition]] = {
    ("delimiter", "quotes"): ("delimited text", lambda options: options.format == "csv"),
    ("header", "skip_lines"): ("delimited text and xlsx", lambda options: options.format in ("csv", "xlsx")),
    ("sheet",): ("xlsx", lambda options: options.format == "xlsx"),
    ("pattern",): ("`format=pattern`", lambda options: options.format == "pattern"),
    ("source",): ("data with columns", lambda options: options.format != "text"),
    ("target", "sequence_id", "input"): (
        "data with a source and a target",
        lambda options: options.shape != Shape.LANGUAGE_MODEL,
    ),
    ("sequence_id",): ("tables", lambda options: options.format not in ("conll", "conllu")),
    ("time",): (
        "rows that are time steps, with `sequence_id` or `horizon`",
        lambda options: options.sequence_id or options.context,
    ),
    ("regression",): ("`shape=n-to-1`", lambda options: options.shape == Shape.N_TO_1 or not options.regression),
    ("channels",): (
        "a series or an image in each row",
        lambda options: options.input in ("series", "image") and not options.time and not options.sequence_id,
    ),
    ("image_size", "patch", "colour"): ("images", lambda options: options.input == "image"),
    ("sample_rate",): ("audio", lambda options: options.input == "audio"),
    ("window",): ("plain text", lambda options: options.shape == Shape.LANGUAGE_MODEL),
    ("source_tokens",): (
        "a text source",
        lambda options: options.input in (None, "text") and options.shape != Shape.LANGUAGE_MODEL,
    ),
    ("target_tokens",): ("a target that is generated text", lambda options: options.shape and options.shape.generates),
}
"""Option names -> what they apply to, and the same as a condition on a file's resolved options."""


def reject_ineffective_options(options: ReadOptions, results: Sequence[ReadResult]) -> None:
    """Raise if one of `options` differs from its default, and applies to none of the files in `results`."""
    given_names = options.model_dump(exclude_defaults=True).keys()
    for names, (description, applies) in _CONDITIONS.items():
        for name in sorted(given_names & names):
            if not any(applies(result.context.options) for result in results):
                raise results[0].context.create_error(
                    f"`{name}` has no effect here: it applies only to {description}. Remove it."
                )
