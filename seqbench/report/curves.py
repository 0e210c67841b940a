"""Report sections with line charts: sweeps, learning curves, learning rate, input length, gradient norms and cost."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any

from seqbench.analysis.comparison import Comparison, ExperimentResults
from seqbench.formatting import format_list, format_number, format_settings, format_with_si_prefix
from seqbench.report import captions
from seqbench.report.blocks import Block, Figure, FigureGrid, Paragraph, Row, Section, Table
from seqbench.report.captions import Curves, format_median
from seqbench.report.charts import Axis, AxisScale, Series, create_line_chart, render_figure
from seqbench.report.styles import Styles
from seqbench.store.files import slugify_label
from seqbench.store.records import EntryInfo, Outcome, TaskInfo

MAX_SWEEP_CHARTS = 12
MAX_SERIES_POINTS = 25
MIN_GRADIENT_NORM = 1e-12
_FLOPS_SWEEP_KEY = "MFLOPs an example"
"""The key of the extra chart of a `budget.parameters` sweep. It is part of the figure's file name."""
_FORMAT_1_GENERATED_SAMPLE_SIZE = 500
_FORMAT_1_SAMPLE_SIZE = 5000
"""Format 1 did not store the size of its validation sample, which was at most one of these two."""

type _SeriesGetter = Callable[[ExperimentResults], Series]


@dataclass(frozen=True)
class CurveSectionBuilder:
    """Builds the sections. Each method returns a list, which is empty if the comparison has no data for it."""

    comparison: Comparison
    charted: Comparison
    """The subset of `comparison` that gets one chart per task."""
    styles: Styles

    def build_sweeps_section(self) -> list[Section]:
        """Plot the test score against each swept key, with one series per combination of the other keys."""
        # (chart title, swept key, metric name) -> series label -> swept value -> scores
        charts: dict[tuple[str, str, str], dict[str, dict[Any, list[float]]]] = defaultdict(lambda: defaultdict(dict))
        metrics = {task.metrics[0].name: task.metrics[0] for task in self.comparison.tasks}
        styles = dict(self.styles)
        for task in self.comparison.tasks:
            for experiment in self.comparison.list_scored_experiments(task):
                metric_name, scores = experiment.metric.name, experiment.get_scores()
                for key, value in task.swept.items():
                    title = _format_label_without_key(task, key)
                    charts[title, key, metric_name][experiment.label][_convert_to_axis_value(value)] = scores
                    if key == "budget.parameters" and (flops := experiment.average_probes(lambda each: each.flops)):
                        charts[title, _FLOPS_SWEEP_KEY, metric_name][experiment.label][flops / 1e6] = scores
                for key, value in experiment.engine.swept.items():
                    label = _format_label_without_key(experiment.engine, key)
                    styles.setdefault(label, styles[experiment.label])
                    charts[task.label, key, metric_name][label][_convert_to_axis_value(value)] = scores

        figures = []
        for (title, key, metric_name), series_by_label in list(charts.items())[:MAX_SWEEP_CHARTS]:
            metric = metrics[metric_name]
            scale = _select_scale([value for series in series_by_label.values() for value in series])
            if key == _FLOPS_SWEEP_KEY:
                x_axis = Axis("MFLOPs per example", scale)
            else:
                x_axis = Axis(key, scale, use_data_ticks=True)
            if chart := create_line_chart(title, series_by_label, styles, x_axis, Axis(metric.title)):
                file_stem = f"sweep-{slugify_label(title)}-{slugify_label(key)}"
                figure_title = f"{metric.title} on {title} against {x_axis.title}"
                caption = captions.describe_sweep(series_by_label, metric, x_axis.title)
                figures.append(render_figure(file_stem, figure_title, chart, caption))
        return _build_section("Sweeps", f"The test score at each swept value.{self._describe_seed_marks()}", figures)

    def build_learning_rate_section(self) -> list[Section]:
        def get_series(experiment: ExperimentResults) -> Series:
            return {lr: [score] for lr, score in sorted(experiment.lr_search.items()) if score is not None}

        def describe(task: TaskInfo, series: Curves) -> str:
            return captions.describe_learning_rates(series, task.metrics[0])

        text = "The validation score at each learning rate searched, from one trial each."
        diverged_trials = [
            f"{experiment.label} on {experiment.task.label} at {lr:g}"
            for experiment in self.comparison.experiments.values()
            for lr, score in experiment.lr_search.items()
            if score is None
        ]
        if diverged_trials:
            text += f" Diverged: {format_list(diverged_trials, max_items=8)}."
        figures = self._render_figures("rates", get_series, describe, Axis("Learning rate", "log", use_data_ticks=True))
        return _build_section("Sensitivity to the learning rate", text, figures)

    def build_learning_curves_section(self) -> list[Section]:
        curves = {
            each: [point for run in each.completed_runs for point in run.curve()]
            for task in self.charted.tasks
            for each in self.charted.list_experiments(task)
        }

        def get_series(field: str) -> _SeriesGetter:
            return lambda experiment: _downsample_series(
                _group_by_x((point.step, getattr(point, field)) for point in curves[experiment])
            )

        def describe_sample_loss(task: TaskInfo, series: Curves) -> str:
            sample = self._describe_sample(task, lambda outcome: outcome.curve_sample_size)
            return f"{captions.describe_losses(series, is_fixed_sample=True)} {sample}"

        def describe_scores(task: TaskInfo, series: Curves) -> str:
            sample = self._describe_sample(task, lambda outcome: outcome.validation_sample_size)
            return f"{captions.describe_validation_scores(series, task.metrics[0])} {sample}"

        step_axis = Axis("Training step", included_value=0)
        sample_figures = self._render_figures(
            "validation-loss",
            get_series("sample_loss"),
            describe_sample_loss,
            step_axis,
            Axis("Validation loss", "log"),
        )
        score_figures = self._render_figures("learning", get_series("validation_score"), describe_scores, step_axis)
        loss_figures = self._render_figures(
            "loss",
            get_series("train_loss"),
            lambda _, series: captions.describe_losses(series, is_fixed_sample=False),
            step_axis,
            Axis("Training loss"),
        )
        blocks: list[Block] = []
        if sample_figures:
            blocks += [Paragraph("The validation loss, measured more often."), FigureGrid(sample_figures)]
        if loss_figures:
            blocks.append(Section("Training loss", [FigureGrid(loss_figures)], is_collapsed=bool(sample_figures)))
        text = (
            "The validation score at each step where a checkpoint could be selected. The tables differ from the last "
            "point, because they score the best checkpoint on a whole split."
        )
        return _build_section("Learning curves", text + self._describe_seed_marks(), score_figures, *blocks)

    def build_length_section(self) -> list[Section]:
        def get_series(experiment: ExperimentResults) -> Series:
            buckets = (bucket for outcome in experiment.outcomes.values() for bucket in outcome.by_length)
            series = _group_by_x(((bucket.shortest + bucket.longest) / 2, bucket.value) for bucket in buckets)
            return series if len(series) > 1 else {}

        def describe(task: TaskInfo, series: Curves) -> str:
            is_shaded = max(max(points) for points in series.values()) > task.longest_trained
            return captions.describe_length_curves(series, task.metrics[0], is_shaded)

        text = "The test score in buckets of input length, plotted at each bucket's midpoint."
        figures = self._render_figures("length", get_series, describe, Axis("Input length"), shade_extrapolation=True)
        return _build_section("Score by input length", text, figures)

    def build_gradient_section(self) -> list[Section]:
        def get_series(experiment: ExperimentResults) -> Series:
            points = (
                (distance, max(norm, MIN_GRADIENT_NORM))
                for probes in experiment.probes
                for distance, norm in enumerate(probes.gradient, 1)
            )
            return _downsample_series(_group_by_x(points))

        def describe(task: TaskInfo, _: Curves) -> str:
            return captions.describe_gradients(self.charted.list_experiments(task))

        text = (
            "The norm of the loss gradient at each input position of the trained model, relative to the largest norm. "
            "An engine learns from a position only through this gradient. After training, a small norm can also mean "
            "that the task does not need that position."
        )
        x_axis = Axis("Distance from the end of the input", included_value=0)
        y_axis = Axis("Gradient norm (relative)", "log", included_value=0.1)
        figures = self._render_figures("gradient", get_series, describe, x_axis, y_axis)
        return _build_section("Gradient reach", text, figures)

    def build_cost_section(self) -> list[Section]:
        def get_series(experiment: ExperimentResults) -> Series:
            return {median(_list_train_seconds(experiment)): experiment.get_scores()} if experiment.outcomes else {}

        def describe(task: TaskInfo, _: Curves) -> str:
            return captions.describe_training_times(self.charted.list_scored_experiments(task))

        figures = []
        if len(self.charted.engines) > 1:
            time_axis = Axis("Training time (s)", included_value=0)
            figures = self._render_figures("time", get_series, describe, time_axis, get_x_values=_list_train_seconds)
        blocks: list[Block] = [
            self._build_cost_table(task)
            for task in self.comparison.tasks
            if self.comparison.list_scored_experiments(task)
        ]
        if len(blocks) > 1:
            blocks = [blocks[0], Section("The other tasks", blocks[1:], is_collapsed=True)]
        text = (
            "Equal parameter counts do not mean equal compute. Times are medians over seeds, with their range; they "
            "are measured in the runs, which may have shared the machine. FLOPs count the matrix multiplications in "
            "the forward pass of one example of median length. On a CPU, peak memory is that of the whole process."
        )
        return _build_section("Cost", text, figures, *blocks)

    def build_scaling_section(self) -> list[Section]:
        def get_step_times(experiment: ExperimentResults) -> Series:
            return {point.length: [1000 * point.step_seconds] for point in experiment.scaling}

        def get_state_sizes(experiment: ExperimentResults) -> Series:
            return {point.length: [point.state_bytes / 1000] for point in experiment.scaling if point.state_bytes}

        def describe(_: TaskInfo, series: Curves) -> str:
            return captions.describe_growth(series)

        length_axis = Axis("Length (of input and of output)", "log", use_data_ticks=True)
        figures = [
            *self._render_figures(
                "step-time", get_step_times, describe, length_axis, Axis("Training step (ms)", "log")
            ),
            *self._render_figures("state", get_state_sizes, describe, length_axis, Axis("Decoding state (kB)", "log")),
        ]
        text = (
            "The engines alone, in fp32, on batches of 8 random inputs of increasing length, measured one at a time "
            "after the last run had finished. The decoding state is that of one example: a fixed-size recurrent state, "
            "or a KV cache that grows with the length."
        )
        return _build_section("Cost by length", text, figures)

    def _build_cost_table(self, task: TaskInfo) -> Table:
        columns = ["Engine", "Parameters", "Without embeddings", "FLOPs", "Training (s)", "Training (tokens/s)"]
        columns += ["Decoding (examples/s)", "Decoding state", "Peak memory (MB)"]
        rows = []
        for experiment in self.comparison.list_scored_experiments(task):
            outcomes = experiment.outcomes.values()
            cells = [
                experiment.label,
                f"{experiment.record.parameters:,}",
                f"{experiment.record.engine_parameters:,}",
                format_with_si_prefix(experiment.average_probes(lambda probes: probes.flops), ""),
                format_median([outcome.train_seconds for outcome in outcomes]),
                format_median([outcome.train_tokens_per_second for outcome in outcomes]),
                format_median([outcome.decode_examples_per_second for outcome in outcomes]),
                "no recurrent form"
                if any(probes.recomputes_prefix for probes in experiment.probes)
                else format_with_si_prefix(experiment.average_probes(lambda probes: probes.state_bytes), "B"),
                format_number(median(outcome.peak_memory_mb for outcome in outcomes)),
            ]
            rows.append(Row(cells, color=self.styles[experiment.label].color))
        title = f"Cost on {task.label}"
        if not captions.share_environment(self.comparison.list_experiments(task)):
            title += ", in different environments whose times are not comparable"
        table = Table(title, columns, "l" + "r" * 8, rows, f"cost-{slugify_label(task.label)}")
        return table.drop_empty_columns()

    def _describe_sample(self, task: TaskInfo, get_size: Callable[[Outcome], int]) -> str:
        experiments, total = self.charted.list_experiments(task), task.sizes["validation"]
        sizes = {get_size(outcome) for experiment in experiments for outcome in experiment.outcomes.values()} - {0}
        sizes = sizes or {
            min(total, _FORMAT_1_GENERATED_SAMPLE_SIZE if task.shape == "n-to-m" else _FORMAT_1_SAMPLE_SIZE)
        }
        if sizes == {total}:
            return f"Measured on all {total:,} validation examples."
        size_text = " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))
        return f"Measured on a fixed sample of {size_text} of the {total:,} validation examples."

    def _describe_seed_marks(self) -> str:
        has_seeds = any(len(experiment.outcomes) > 1 for experiment in self.comparison.experiments.values())
        return " Lines are means; small dots or bands show the seeds." if has_seeds else ""

    def _render_figures(
        self,
        file_prefix: str,
        get_series: _SeriesGetter,
        describe: Callable[[TaskInfo, Curves], str],
        x_axis: Axis,
        y_axis: Axis | None = None,
        *,
        shade_extrapolation: bool = False,
        get_x_values: Callable[[ExperimentResults], list[float]] | None = None,
    ) -> list[Figure]:
        """Render one figure per task, with one series per engine and the caption that `describe` computes.

        `y_axis` defaults to the task's primary metric. With `get_x_values`, a line spans the x values of the seeds.
        """
        figures = []
        for task in self.charted.tasks:
            series = {each: points for each in self.charted.list_experiments(task) if (points := get_series(each))}
            curves = {experiment.label: points for experiment, points in series.items()}
            x_values = {experiment.label: get_x_values(experiment) for experiment in series if get_x_values}
            task_y_axis = y_axis or Axis(task.metrics[0].title)
            chart = create_line_chart(
                task.label,
                curves,
                self.styles,
                x_axis,
                task_y_axis,
                max_training_length=task.longest_trained if shade_extrapolation else None,
                x_ranges={label: (min(values), max(values)) for label, values in x_values.items()},
            )
            if chart:
                title = f"{task_y_axis.title} against {x_axis.title.lower()}, on {task.label}"
                file_stem = f"{file_prefix}-{slugify_label(task.label)}"
                figures.append(render_figure(file_stem, title, chart, describe(task, curves)))
        return figures


def _list_train_seconds(experiment: ExperimentResults) -> list[float]:
    return [outcome.train_seconds for outcome in experiment.outcomes.values()]


def _build_section(title: str, text: str, figures: list[Figure], *blocks: Block) -> list[Section]:
    return [Section(title, [Paragraph(text), FigureGrid(figures), *blocks])] if figures or blocks else []


def _group_by_x(points: Iterable[tuple[Any, float | None]]) -> Series:
    groups = defaultdict(list)
    for x, y in points:
        if y is not None:
            groups[x].append(y)
    return dict(sorted(groups.items()))


def _downsample_series(series: Series) -> Series:
    """Keep at most `MAX_SERIES_POINTS` evenly spaced points, including the last."""
    stride = len(series) // MAX_SERIES_POINTS + 1
    return dict(reversed(list(series.items())[::-stride]))


def _select_scale(values: list[Any]) -> AxisScale:
    if any(isinstance(value, str) for value in values):
        return "point"
    return "log" if min(values) > 0 and max(values) >= 8 * min(values) else "linear"


def _format_label_without_key(entry: EntryInfo, swept_key: str) -> str:
    """Return the label shared by the entries of a sweep that differ from `entry` only in `swept_key`."""
    other_settings = {key: value for key, value in entry.swept.items() if key != swept_key}
    return f"{entry.family} ({format_settings(other_settings)})" if other_settings else entry.family


def _convert_to_axis_value(value: object) -> float | str:
    return value if isinstance(value, int | float) and not isinstance(value, bool) else str(value)
