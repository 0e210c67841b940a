"""The command line: thin commands over the Python API.

Everything heavier than click is imported lazily, so that `seqbench --help` loads neither pydantic, numpy nor torch.
The rest of the package names an option by its Python keyword; `rewrite_keywords` converts those to flags.
"""

import copy
import gc
import logging
import re
import shlex
import shutil
import signal
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any, Literal, get_args, get_origin
lazy import json
lazy from dataclasses import asdict

import click

import seqbench
from seqbench.errors import AmbiguousInputError, InputError
lazy from seqbench.data.assembly import DataOptions
lazy from seqbench.data.tables import format_prediction_lines, format_table
lazy from seqbench.formatting import escape_for_terminal
lazy from seqbench.options import format_flag
lazy from seqbench.recipe.overrides import format_yaml_value, parse_setting
lazy from seqbench.registry.listing import ListedEngine, ListedFailure, ListedOption, ListedRecipe, ListedTask
lazy from seqbench.registry.scaffold import ScaffoldKind
lazy from seqbench.report import Results
lazy from seqbench.store.files import RECIPE
lazy from seqbench.task import Tokens
lazy from seqbench.workflows.selection import TrainingError, format_training_summary, list_unbeaten_baselines

type Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_PATH = click.Path(path_type=Path)
_KEYWORD_PATTERN = re.compile(r"`(?P<keyword>\w+)(?:=(?P<value>[^`\n]+)|\['(?P<key>[^`\n]+)'\])?`")
"""Matches `keyword`, `keyword=value` and `keyword['key']`."""

_SPLIT_AND_METRIC_FIELDS = {"validation_share", "test_share", "split_seed", "metric"}
_PREDICT_FIELDS = {"source", "sequence_id", "time", "format", "encoding", "delimiter", "quotes", "header"}
_PREDICT_FIELDS |= {"skip_lines", "decimal", "sheet", "pattern", "max_megabytes"}
"""The data options that describe a new input file. The stored model determines the others."""
_EVALUATE_FIELDS = _PREDICT_FIELDS | {"target", "group", "metric", "max_length", "too_long"}


class SigtermInterrupt(KeyboardInterrupt):
    """Raised on SIGTERM, so that it stops a command as Ctrl-C does."""


class CommandGroup(click.Group):
    """Runs a subcommand, and converts input errors and signals to exit codes."""

    def invoke(self, ctx: click.Context) -> object:
        arguments = list(ctx.args)  # the subcommand's, which click clears

        def rewrite(text: str) -> str:
            return rewrite_keywords(text, self.commands.get(ctx.invoked_subcommand or "", self))

        previous_handler = signal.signal(signal.SIGTERM, _raise_sigterm_interrupt)
        previous_thresholds = gc.get_threshold()
        # torch and a dataset allocate millions of long-lived objects, and repeatedly scanning them takes seconds.
        gc.set_threshold(500_000)
        try:
            with _rewrite_log_messages(rewrite):
                return super().invoke(ctx)
        except InputError as error:
            message = rewrite(str(error))
            command = self.commands.get(ctx.invoked_subcommand or "", self)
            if isinstance(error, AmbiguousInputError) and (commands := format_commands(error, command, arguments)):
                message = f"{rewrite(error.question)}\nFor example, run:\n  " + "\nor:\n  ".join(commands)
            click.echo(f"error: {escape_for_terminal(message)}", err=True)
            sys.exit(error.exit_code)
        except KeyboardInterrupt as interrupt:
            sys.exit(143 if isinstance(interrupt, SigtermInterrupt) else 130)
        finally:
            gc.set_threshold(*previous_thresholds)
            signal.signal(signal.SIGTERM, previous_handler)


class DataCommand(click.Command):
    """A command with an option for each field of `DataOptions` whose name `include_field` accepts.

    The options are created on the first access to `params`. The group's help never accesses it, and so does not
    import `DataOptions`.
    """

    def __init__(self, *args: Any, include_field: Callable[[str], bool] = lambda name: True, **kwargs: Any) -> None:
        self._include_field = include_field
        self._has_data_options = False
        super().__init__(*args, **kwargs)

    @property
    def params(self) -> list[click.Parameter]:
        if not self._has_data_options:
            self._params += [
                _create_data_option(name) for name in filter(self._include_field, DataOptions.model_fields)
            ]
            self._has_data_options = True
        return self._params

    @params.setter
    def params(self, params: list[click.Parameter]) -> None:
        self._params = params


def rewrite_keywords(text: str, command: click.Command) -> str:
    """Replace each back-quoted Python keyword in `text` with the flag of `command` that has that name.

    `max_length` becomes `--max-length`, `encoding=cp949` becomes `--encoding cp949`, `quotes=False` becomes
    `--no-quotes`, and `set['lstm.layers']` becomes `--set lstm.layers`. Other back-quoted text is unchanged.
    """
    options = {param.name: param for param in command.params if isinstance(param, click.Option)}

    def replace(match: re.Match[str]) -> str:
        option, value = options.get(match["keyword"]), match["value"] or match["key"]
        if option is None or (option.is_flag and value == "False" and not option.secondary_opts):
            return match[0]
        if option.is_flag:
            flag = option.secondary_opts[0] if value == "False" else option.opts[0]
        else:
            flag = f"{option.opts[0]} {value}" if value else option.opts[0]
        is_table_cell = text.startswith("  ", match.end())
        return flag.ljust(len(match[0])) if is_table_cell else f"`{flag}`"

    return _KEYWORD_PATTERN.sub(replace, text)


def format_commands(error: AmbiguousInputError, command: click.Command, arguments: list[str]) -> list[str]:
    """Return the command line of each of `error.alternatives` that `command` has the options for.

    An alternative's flags are added to the user's `arguments`, and replace the same flags there.
    """
    options = {param.name: param for param in command.params if isinstance(param, click.Option)}
    commands = []
    for keywords in error.alternatives:
        if not keywords.keys() <= options.keys():
            continue
        replaced_flags = {flag for name in keywords for flag in options[name].opts if not options[name].is_flag}
        words = [
            word
            for previous_word, word in zip(["", *arguments], arguments, strict=False)
            if previous_word not in replaced_flags and word.split("=")[0] not in replaced_flags
        ]
        flags = []
        for name, value in keywords.items():
            if isinstance(value, bool):
                flags.append((options[name].opts if value else options[name].secondary_opts)[0])
            else:
                for item in value if isinstance(value, list) else [value]:
                    flags += [options[name].opts[0], str(item)]
        end = words.index("--") if "--" in words else len(words)
        commands.append(shlex.join(["seqbench", str(command.name), *words[:end], *flags, *words[end:]]))
    return commands


@contextmanager
def _rewrite_log_messages(rewrite: Callable[[str], str]) -> Iterator[None]:
    def rewrite_record(record: logging.LogRecord) -> logging.LogRecord:
        record = copy.copy(record)
        record.msg, record.args = rewrite(record.getMessage()), ()
        return record

    handlers = list(logging.getLogger("seqbench").handlers)
    for handler in handlers:
        handler.addFilter(rewrite_record)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(rewrite_record)


def _raise_sigterm_interrupt(*_: object) -> None:
    raise SigtermInterrupt


def _print_message(text: str, err: bool = False) -> None:
    """Print `text` with its keywords as flags. User data, such as a prediction, is printed with `click.echo`."""
    click.echo(escape_for_terminal(rewrite_keywords(text, click.get_current_context().command)), err=err)


def _print_results(results: Results) -> None:
    _print_message(f"{results.table()}\n\nReport: {results.page}")


def _drop_unset_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None and value != ()}


def _create_data_option(name: str) -> click.Option:
    field = DataOptions.model_fields[name]
    attributes, flag = _get_option_attributes(field.annotation), format_flag(name)
    if attributes.get("type") is bool:
        flag += f"/--no-{flag.removeprefix('--')}"
    help_text = field.description if field.default is None else f"{field.description} [default: {field.default}]"
    return click.Option([flag, name], default=None, help=help_text, **attributes)


def _get_option_attributes(annotation: Any) -> dict[str, Any]:
    """Map a field's type annotation to keywords of `click.Option`."""
    if get_origin(annotation) is tuple:
        return {"multiple": True}
    if get_origin(annotation) is Literal:
        return {"type": click.Choice(get_args(annotation))}
    if get_args(annotation):  # Optional or Annotated
        return _get_option_attributes(get_args(annotation)[0])
    if annotation is Tokens:
        return _get_option_attributes(Tokens.model_fields["unit"].annotation)
    if issubclass(annotation, Enum):
        return {"type": click.Choice([member.value for member in annotation])}
    return {"type": annotation}


def _parse_settings(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    return dict(map(parse_setting, texts))


def _create_set_option(help_text: str) -> Decorator:
    return click.option("--set", multiple=True, metavar="KEY=VALUE", callback=_parse_settings, help=help_text)


def _combine_options(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


# Each option's name is the keyword of the Python function that it is passed to. `rewrite_keywords` relies on that.
_files_argument = click.argument("files", metavar="FILE [ALIGNED_FILE]", nargs=-1, required=True, type=_PATH)
_plugin_option = click.option("--plugin", "plugins", multiple=True, metavar="FILE.py", help="Load a plugin file.")
_task_option = click.option("--task", help="The task to use, if DIR is a results directory.")
_beam_option = click.option("--beam", type=int, help="The beam size of an n-to-m model.  [default: that of its run]")
_device_option = click.option(
    "--device", type=click.Choice(["auto", "cpu", "cuda", "mps"]), default="auto", show_default=True
)
_comparison_options = _combine_options(
    click.option("--engines", metavar="A,B", help="Run only these engines. They need not be in the recipe."),
    click.option(
        "--seeds",
        type=lambda text: int(text) if text.isdecimal() else text,
        metavar="N|auto",
        help="The number of seeds. auto runs 3, then 6 and 12 where a verdict is not settled.",
    ),
    click.option("--out", metavar="DIR", help="The results directory.  [default: results/NAME]"),
)
_training_options = _combine_options(
    click.option("--steps", type=int, help="The number of training steps, for every task."),
    _create_set_option("Override a recipe key. Several values, such as 1,2,8, are a sweep."),
    _plugin_option,
    click.option("--jobs", type=int, help="The number of parallel runs.  [default: as many as the hardware allows]"),
    _device_option,
    click.option("--tune", is_flag=True, help="Search for each learning rate that is not yet tuned."),
    click.option("--time-limit", type=float, metavar="SECONDS", help="Fail a run that exceeds this timeout."),
    click.option("--scheduler", metavar="ADDRESS", help="Execute the runs on the Dask cluster at this address."),
    click.option("--logger", type=click.Choice(["tensorboard"]), help="Also write training curves to this logger."),
    click.option("--debug", is_flag=True, help="Run in this process, with tracebacks and a working breakpoint()."),
)
_held_out_options = _combine_options(
    *(
        click.option(
            f"--{split}",
            multiple=True,
            type=_PATH,
            metavar="FILE",
            help=f"Use this {split} data instead of splitting FILE. Repeat the option for aligned files.",
        )
        for split in ("validation", "test")
    )
)


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="seqbench")
def main() -> None:
    """Compare sequence engines fairly. Start with: seqbench run quick"""


@main.command("run")
@click.argument("recipe")
@click.option("--tasks", metavar="X,Y", help="Run only these tasks. They need not be in the recipe.")
@_comparison_options
@_training_options
@click.option("--dry-run", is_flag=True, help="Print the plan: widths, parameter counts and finished runs.")
def run_command(recipe: str, dry_run: bool, **options: Any) -> None:
    """Train a recipe's engines on its tasks, and write a report.

    RECIPE is a YAML file or the name of a shipped recipe. Finished runs are reused.
    """
    if dry_run:
        click.echo(seqbench.dry_run(recipe, **options).to_string(index=False))
        return
    results = seqbench.run(recipe, **options)
    _print_results(results)
    if results.failed:
        sys.exit(1)


@main.command("compare", cls=DataCommand)
@_files_argument
@_comparison_options
@_training_options
@_held_out_options
def compare_command(files: tuple[Path, ...], **options: Any) -> None:
    """Find the best engine for your data.

    Infers the task shape, the tokenizer, a split and a budget, prints them, and saves them as an editable recipe.
    """
    results = seqbench.compare(files, **_drop_unset_options(options))
    _print_message(f"{results.format_verdict()}\nThe recipe, to copy and edit: {results.directory / RECIPE}\n")
    _print_results(results)
    if results.failed:
        sys.exit(1)


@main.command("train", cls=DataCommand)
@_files_argument
@click.option("--engine", help="The engine to train.  [default: depends on the task shape]")
@click.option("--from", "from_model", metavar="MODEL", help="Continue training this model.")
@click.option("--out", required=True, metavar="MODEL", help="The directory to save the model in.")
@_training_options
@_held_out_options
def train_command(files: tuple[Path, ...], out: str, **options: Any) -> None:
    """Train one model with early stopping, and save it."""
    try:
        predictor = seqbench.train(files, out=out, **_drop_unset_options(options))
    except TrainingError as error:
        raise click.ClickException(rewrite_keywords(str(error), train_command)) from error
    _print_message(format_training_summary(predictor.record))
    if list_unbeaten_baselines(predictor.record):
        _print_message(
            f"The model in {out} does not beat its baseline. Try more data, more `steps` or another `engine`."
        )
    else:
        click.echo(f"Use it with: seqbench predict {shlex.quote(out)} FILE")


@main.command("inspect", cls=DataCommand, include_field=lambda name: name not in _SPLIT_AND_METRIC_FIELDS)
@_files_argument
@click.option("--json", "as_json", is_flag=True, help="Print the shape, the counts and the rows as JSON.")
@click.option("--rows", type=click.IntRange(0), help="The number of rows to show. [default: 5; all, with --json]")
def inspect_command(files: tuple[Path, ...], as_json: bool, rows: int | None, **options: Any) -> None:
    """Show how a data file is parsed."""
    inspection = seqbench.inspect(files, **_drop_unset_options(options))
    if as_json:
        click.echo(json.dumps(inspection.to_dict(rows)))
        for note in inspection.data.notes:
            _print_message(note, err=True)
    else:
        _print_message(f"{inspection.format_overview()}\n")
        click.echo(inspection.format_examples(5 if rows is None else rows))


@main.command("predict", cls=DataCommand, include_field=lambda name: name in _PREDICT_FIELDS)
@click.argument("directory", metavar="DIR", type=_PATH)
@click.argument("file", required=False)
@click.option("--out", metavar="FILE", help="Write .csv, .tsv, .jsonl, .xlsx, .parquet, .conll, .conllu or .txt.")
@click.option("--force", is_flag=True, help="Replace the output file even if seqbench did not write it.")
@_task_option
@_plugin_option
@_beam_option
@click.option("--top-classes", type=int, metavar="K", help="With a classifier, give the K most probable classes.")
@click.option("--length", type=int, help="The number of tokens that a language model generates. [default: 200]")
@click.option("--temperature", type=float, help="The sampling temperature; 0 is greedy decoding. [default: 1]")
@click.option("--top-k", type=int, help="Sample from only this many of the most probable tokens.")
@click.option("--seed", type=int, help="The random seed for sampling.")
@click.option("--bits", is_flag=True, help="With a language model, score each line in bits instead of continuing it.")
def predict_command(directory: Path, file: str | None, out: str | None, **options: Any) -> None:
    """Predict with a saved model, or with every engine in a results directory.

    Lines of text (standard input by default) give one output line each. A table keeps its columns, and gains a
    prediction and a confidence column.
    """
    scored = seqbench.score_file(directory, file, out=out, **_drop_unset_options(options))
    if out is None:
        columns = scored.build_added_columns()
        text = format_prediction_lines(columns) if scored.is_plain_text else format_table(scored.table, columns)
        click.echo((escape_for_terminal(text) if sys.stdout.isatty() else text).encode(), nl=False)
    for note in scored.list_notes():
        _print_message(note, err=True)
    if out:
        click.echo(f"Wrote {len(scored.table.rows):,} rows to {out}.", err=True)


@main.command("evaluate", cls=DataCommand, include_field=lambda name: name in _EVALUATE_FIELDS)
@click.argument("directory", metavar="DIR", type=_PATH)
@_files_argument
@click.option(
    "--train",
    multiple=True,
    type=_PATH,
    metavar="FILE",
    help="Fit the baselines on this data instead of cross-validating them. Repeat the option for aligned files.",
)
@_task_option
@_plugin_option
@_beam_option
def evaluate_command(directory: Path, files: tuple[Path, ...], **options: Any) -> None:
    """Score a saved model, or every engine in a results directory, on labelled data.

    Prints each metric with its 95% confidence interval, beside the baselines.
    """
    _print_message(seqbench.evaluate(directory, files, **_drop_unset_options(options)).table())


@main.command("explain")
@click.argument("subject", metavar="ENGINE|DIR")
@click.option("--text", required=True, help="The input: a word or a short sentence.")
@click.option("--target", help="The decoder's target.  [default: a trained model's prediction, or else the text]")
@_task_option
@click.option("--engines", metavar="A,B", help="Trace only these engines of a results directory.")
@click.option("--out", metavar="FILE.html", type=_PATH, help="The HTML page to write.  [default: DIR/explain.html]")
@_plugin_option
def explain_command(subject: str, out: Path | None, **options: Any) -> None:
    """Trace one example through an engine, stage by stage.

    ENGINE is traced untrained. DIR is a model directory or a results directory, and also gets an HTML page with each
    engine's answer, the influence of each input token, attention maps and gates.
    """
    explanation = seqbench.explain(subject, **options)
    click.echo(explanation)
    if out or any(trace.answer for trace in explanation.traces):
        page_path = out or Path(subject, "explain.html")
        explanation.save(page_path)
        click.echo(f"\nPage: {page_path}")


@main.command("report")
@click.argument("directories", metavar="DIR...", nargs=-1, required=True, type=_PATH)
@click.option("--out", type=_PATH, help="The output directory. [default: DIR, or results/merged for several]")
def report_command(directories: tuple[Path, ...], out: Path | None) -> None:
    """Rebuild a report from stored results, or merge several results directories."""
    _print_results(seqbench.make_report(*directories, out=out, rebuild=True))


@main.command("check")
@click.argument("name")
@_create_set_option("Set one of the plugin's options, such as heads=8.")
@_plugin_option
@_device_option
@click.option("--length", default=160, show_default=True, help="The longest sequence to check an engine on.")
@click.option("--debug", is_flag=True, help="If the plugin raises an exception, show its traceback.")
def check_command(name: str, debug: bool, **options: Any) -> None:
    """Run the conformance checks on an engine, a mixer or a task."""
    report = seqbench.check(name, **options)
    _print_message(str(report))
    if debug and (errors := [failure.error for failure in report.failures if failure.error]):
        raise errors[0]
    sys.exit(0 if report.passed else 1)


@main.command("new")
@click.argument("kind", type=click.Choice(["engine", "mixer", "task", "recipe"]))
@click.argument("name")
@click.option("--from", "based_on", metavar="RECIPE", help="The shipped recipe to copy.  [default: quick]")
def new_command(kind: ScaffoldKind, name: str, based_on: str | None) -> None:
    """Create a working plugin package or recipe from a template."""
    path = seqbench.new(kind, name, based_on=based_on)
    if kind == "recipe":
        file_to_edit, next_commands = path, [f"seqbench run {path}"]
    else:
        selection = f"--tasks {name}" if kind == "task" else f"--engines lstm,{name}"
        file_to_edit = path / f"seqbench_{name}.py"
        next_commands = [f"pip install -e ./{path}", f"seqbench check {name}", f"seqbench run quick {selection}"]
    click.echo("\n  ".join([f"Created {path}. The file to edit is {file_to_edit}. Next:\n", *next_commands]))


@main.command("list")
@click.argument("kind", type=click.Choice(["engines", "tasks", "recipes"]), default="engines")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_plugin_option
def list_command(kind: str, as_json: bool, plugins: tuple[str, ...]) -> None:
    """List the engines, tasks or recipes, and any plugin that failed to load."""
    items: Sequence[ListedEngine | ListedTask | ListedRecipe | ListedFailure]
    if kind == "engines":
        items = seqbench.list_engines(plugins)
    elif kind == "tasks":
        items = seqbench.list_tasks(plugins)
    else:
        items = seqbench.list_recipes()
    if as_json:
        click.echo(json.dumps([asdict(item) for item in items], indent=2))
    else:
        click.echo("\n\n".join(map(_format_listed_item, items)))


def _format_listed_item(item: ListedEngine | ListedTask | ListedRecipe | ListedFailure) -> str:
    if isinstance(item, ListedFailure):
        return _format_paragraph(f"{item.origin} did not load", item.error, {})
    if isinstance(item, ListedRecipe):
        return _format_paragraph(item.name, item.description, {"tasks": item.tasks, "engines": item.engines})
    options = [_format_listed_option(name, option) for name, option in item.options.items()]
    details = {"options": options, "origin": [item.origin]}
    if isinstance(item, ListedTask):
        return _format_paragraph(item.name, item.description, details)
    details = {"shapes": item.shapes, "mixer": [item.mixer] if item.mixer else []} | details
    return _format_paragraph(f"{item.name} ({item.year})", item.idea, details)


def _format_listed_option(name: str, option: ListedOption) -> str:
    if option.required:
        return f"{name} (required)"
    other_choices = [choice for choice in option.choices if choice != option.default]
    return f"{name}={'|'.join(map(format_yaml_value, [option.default, *other_choices]))}"


def _format_paragraph(title: str, text: str, details: dict[str, list[str]]) -> str:
    width = max(60, shutil.get_terminal_size((120, 0)).columns)
    lines = [click.style(title, bold=True), *textwrap.wrap(text, width, initial_indent="  ", subsequent_indent="  ")]
    for key, values in details.items():
        lines += textwrap.wrap(
            ", ".join(values), width, initial_indent=f"  {key:9}", subsequent_indent=" " * 11, break_on_hyphens=False
        )
    return "\n".join(lines)
