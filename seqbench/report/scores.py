"""Test scores: the plain-text tables, the bar charts, and the report sections on scores and failed runs.

The statistics and chart imports are lazy, so that the plain-text tables load no scipy or altair.
"""

import math
from statistics import median, median_low

from seqbench.analysis.comparison import Comparison, ExperimentResults, find_best_baseline, get_baseline_scores
from seqbench.analysis.success import count_solved_seeds, list_steps_to_solve
from seqbench.formatting import (
    escape_control_characters,
    format_count,
    format_list,
    format_mean_std,
    format_named_score,
    format_score,
    format_text_table,
    truncate_middle,
)
from seqbench.report.blocks import Block, BulletList, Figure, Paragraph, Row, Section, Table
from seqbench.report.styles import NEUTRAL_COLOR, Styles
from seqbench.store.files import slugify_label
from seqbench.store.records import EngineInfo, MetricInfo, TaskInfo
lazy from seqbench.analysis.verdicts import SignificanceTester
lazy from seqbench.report.charts import Bar, concatenate_charts, create_bar_chart, render_figure
lazy from seqbench.report.verdicts import build_differences_section, format_interval

MAX_LISTED_SEEDS = 12
MAX_LABEL_LENGTH_WITH_YEAR = 16
MAX_ERROR_LENGTH = 300


def format_score_tables(comparison: Comparison) -> str:
    """Return a plain-text table per task of `comparison`: primary metric, parameter count and training time."""
    paragraphs = [_format_task_table(comparison, task) for task in comparison.tasks]
    mean_ranks, ranked_tasks = comparison.compute_mean_ranks()
    if len(mean_ranks) > 1 and len(ranked_tasks) > 1:
        ranks = ", ".join(
            f"{label} {mean_ranks[label]:.2f}" for label in sorted(mean_ranks, key=mean_ranks.__getitem__)
        )
        paragraphs.append(escape_control_characters(f"Mean rank over {len(ranked_tasks)} tasks: {ranks}."))
    if any(len(experiment.outcomes) > 1 for experiment in comparison.experiments.values()):
        paragraphs.append("Test scores: mean ± standard deviation over seeds.")
    return "\n\n".join(paragraphs)


def render_score_figures(
    tester: SignificanceTester, charted: Comparison, styles: Styles
) -> tuple[list[Figure], list[Figure]]:
    """Render the test scores in `charted` as bar charts.

    Returns:
        One figure per task; and one figure with all tasks, for a README or a slide, unless there is no task.
    """
    has_several_years = len({engine.year for engine in charted.engines}) > 1
    show_years = has_several_years and all(len(each.label) <= MAX_LABEL_LENGTH_WITH_YEAR for each in charted.engines)
    charts, task_figures = [], []
    for task in charted.tasks:
        metric = task.metrics[0]
        bars = [
            _create_bar(tester, experiment, styles[experiment.label].color, show_years)
            for experiment in charted.list_experiments(task)
            if experiment.planned_seeds
        ]
        if baseline := find_best_baseline(task):
            label, score = baseline
            text = format_score(score, metric)
            bars.append(Bar(label, NEUTRAL_COLOR, score, text, tooltip=f"{label}, the best baseline: {text}"))
        subtitle = metric.title if metric.higher_is_better else f"{metric.title}, lower is better"
        chart = create_bar_chart(task.label, subtitle, bars)
        charts.append(chart)
        file_stem = f"score-{slugify_label(task.label)}"
        task_figures.append(render_figure(file_stem, f"{metric.title} on {task.label}", chart))
    combined_figures = [render_figure("progression", "Scores", concatenate_charts(charts))] if charts else []
    return task_figures, combined_figures


def build_overview_table(comparison: Comparison, styles: Styles) -> Table:
    """Show the primary metric of every engine on every task, with each engine's mean rank."""
    (mean_ranks, ranked_tasks), rows = comparison.compute_mean_ranks(), []
    task_columns = [f"{task.label}: {_format_title(task.metrics[0])}" for task in comparison.tasks]
    rankings = dict(zip(task_columns, map(comparison.rank_experiments, comparison.tasks), strict=True))
    for engine in comparison.engines:
        cells = [engine.label, f"{mean_ranks[engine.label]:.2f}" if len(mean_ranks) > 1 else ""]
        for task in comparison.tasks:
            experiment = comparison.experiments.get((task.label, engine.label))
            if experiment and experiment.outcomes:
                cells.append(format_mean_std(experiment.get_scores(), experiment.metric))
            else:
                cells.append("failed" if experiment and experiment.failed_runs else "–")
        is_best = len(mean_ranks) > 1 and mean_ranks[engine.label] == min(mean_ranks.values())
        won_columns = [
            column
            for column, ranking in rankings.items()
            if any(each.label == engine.label and each.mean_score == ranking[0].mean_score for each in ranking)
        ]
        rows.append(Row(cells, is_best, styles[engine.label].color, won_columns if len(mean_ranks) > 1 else ()))
    title = "Test scores of every engine on every task"
    if len(mean_ranks) > 1 and len(ranked_tasks) < len(comparison.tasks):
        title += f". Ranks cover only the tasks that all engines have run: {format_list(t.label for t in ranked_tasks)}"
    columns = ["Engine", "Mean rank", *task_columns]
    return Table(title, columns, "l" + "r" * (len(columns) - 1), rows, "overview").drop_empty_columns()


def build_failures_section(comparison: Comparison) -> list[Section]:
    """Show the error of each failed run. The list is empty if no run failed."""
    rows = []
    for experiment in comparison.experiments.values():
        for seed, run in experiment.failed_runs.items():
            error = truncate_middle(run.record.error or "", MAX_ERROR_LENGTH)
            rows.append(Row([experiment.task.label, experiment.label, str(seed), error]))
    table = Table("Each run's log is in its directory under runs/", ["Task", "Engine", "Seed", "Error"], "llrl", rows)
    return [Section("Failed runs", [table])] if rows else []


def build_scores_section(tester: SignificanceTester, task: TaskInfo, styles: Styles) -> Section:
    """Show every metric on `task`, and the pairwise differences between engines."""
    experiments = tester.comparison.list_experiments(task)
    notes = list(task.notes)
    if differences := tester.comparison.describe_training_differences(task):
        notes.append(f"Training differs: {differences}.")
    runs = (run for experiment in experiments for run in experiment.completed_runs)
    if groups := next((run.read_example_groups() for run in runs), []):
        notes.append(f"The test examples form {format_count(len(set(groups)), 'group')}, which the intervals sample.")
    if task.overlap:
        notes.append(f"{task.overlap:,} of the {task.sizes['test']:,} test inputs also occur in the training split.")
    if any(outcome.truncated for experiment in experiments for outcome in experiment.outcomes.values()):
        notes.append("Truncated outputs reached their length limit, and are scored as truncated.")

    blocks: list[Block] = [Paragraph(task.description), _build_score_table(tester, task, styles)]
    if task.success_threshold is not None:
        blocks.append(_build_success_table(tester.comparison, task, styles))
    if notes:
        blocks.append(BulletList([Paragraph(note) for note in notes]))
    if len(tester.comparison.rank_experiments(task)) > 1:
        blocks.append(build_differences_section(tester, task))
    return Section(task.label, blocks)


def list_fairness_notes(engine: EngineInfo) -> list[str]:
    """Return the ways in which `engine` is exempt from the rules of a fair comparison."""
    notes = []
    if engine.pretraining:
        notes.append("pretrained, outside the budget")
    if engine.allow_leak:
        notes.append("may see future tokens")
    return notes


def _format_task_table(comparison: Comparison, task: TaskInfo) -> str:
    metric, rows = task.metrics[0], []
    for experiment in comparison.list_experiments(task):
        measurements = ["–", "", "", ""]
        if experiment.outcomes:
            measurements = [
                format_mean_std(experiment.get_scores(), metric),
                str(len(experiment.outcomes)),
                f"{experiment.record.parameters:,}",
                f"{median(outcome.train_seconds for outcome in experiment.outcomes.values()):,.1f} s",
            ]
        rows.append([experiment.label, str(experiment.engine.year), *measurements, _format_notes(experiment)])
    for label, score in get_baseline_scores(task).items():
        rows.append([label, "", format_score(score, metric), "", "", "", "baseline"])
    columns = ["Engine", "Year", _format_title(metric), "Seeds", "Parameters", "Training", ""]
    lines = [escape_control_characters(task.label), format_text_table(columns, rows, "lrrrrrl")]
    if differences := comparison.describe_training_differences(task):
        lines.append(escape_control_characters(f"Training differs: {differences}."))
    return "\n".join(lines)


def _format_title(metric: MetricInfo) -> str:
    return metric.title if metric.higher_is_better else f"{metric.title} ↓"


def _create_bar(tester: SignificanceTester, experiment: ExperimentResults, color: str, show_year: bool) -> Bar:
    engine, metric = experiment.engine, experiment.metric
    label_with_year = f"{engine.label} ({engine.year})"
    label = label_with_year if show_year else engine.label
    if not experiment.outcomes:
        status = "failed" if experiment.failed_runs else "unfinished"
        return Bar(label, color, text=status, tooltip=f"{engine.label}: {status}")

    score_text, interval = format_score(experiment.mean_score, metric), tester.compute_interval(experiment)
    tooltip_parts = [f"{label_with_year}: {score_text}"]
    if interval:
        tooltip_parts.append(f"95% confidence interval {format_interval(interval, metric)}")
    if notes := _format_notes(experiment):
        tooltip_parts.append(notes)
    flags = []
    if experiment.failed_runs:
        flags.append(f"{len(experiment.failed_runs)} failed")
    if engine.pretraining:
        flags.append("pretrained")
    if engine.allow_leak:
        flags.append("leaks")
    return Bar(
        label,
        color,
        value=experiment.mean_score,
        text=f"{score_text} ({', '.join(flags)})" if flags else score_text,
        seed_markers=[
            (score, f"{engine.label}, seed {seed}: {format_score(score, metric)}")
            for seed, score in zip(experiment.outcomes, experiment.get_scores(), strict=True)
        ],
        interval=(interval.low, interval.high) if interval else None,
        tooltip=" · ".join(tooltip_parts),
        series=engine.label,
    )


def _build_score_table(tester: SignificanceTester, task: TaskInfo, styles: Styles) -> Table:
    primary_metric, *other_metrics = task.metrics
    ranking, rows = tester.comparison.rank_experiments(task), []
    for experiment in tester.comparison.list_experiments(task):
        cells = ["–", *[""] * (len(other_metrics) + 3)]
        if experiment.outcomes:
            scores, interval = experiment.get_scores(), tester.compute_interval(experiment)
            seed_scores = [format_score(score, primary_metric) for score in scores[:MAX_LISTED_SEEDS]]
            if len(scores) > MAX_LISTED_SEEDS:
                seed_scores.append("…")
            cells = [
                format_mean_std(scores, primary_metric),
                format_interval(interval, primary_metric) if interval else "",
                ", ".join(seed_scores) if len(scores) > 1 else "",
                format_mean_std(experiment.get_scores(split="validation"), primary_metric),
                *(format_mean_std(experiment.get_scores(metric), metric) for metric in other_metrics),
            ]
        is_best = len(ranking) > 1 and experiment in ranking and experiment.mean_score == ranking[0].mean_score
        rows.append(Row([experiment.label, *cells, _format_notes(experiment)], is_best, styles[experiment.label].color))
    for label, splits in task.baselines.items():
        cells = [format_score(splits.get("test", {}).get(metric.name, math.nan), metric) for metric in task.metrics]
        rows.append(Row([label, cells[0], "", "", "", *cells[1:], "baseline"]))

    columns = ["Engine", primary_metric.title, "95% confidence interval", "Per seed", "Validation"]
    columns += [*(metric.title for metric in other_metrics), "Notes"]
    alignment = "l" + "r" * (len(columns) - 2) + "l"
    table = Table(f"Test scores on {task.label}", columns, alignment, rows, f"scores-{slugify_label(task.label)}")
    return table.drop_empty_columns()


def _build_success_table(comparison: Comparison, task: TaskInfo, styles: Styles) -> Table:
    assert task.success_threshold is not None
    rows = []
    for experiment in comparison.list_experiments(task):
        if count := count_solved_seeds(experiment):
            (low, high), steps = count.compute_interval(), list_steps_to_solve(experiment)
            cells = [experiment.label, str(count), f"{low:.0%} to {high:.0%}", "–", "–"]
            if steps:
                cells[3:] = f"{median_low(steps):,}", f"{min(steps):,} to {max(steps):,}"
            rows.append(Row(cells, color=styles[experiment.label].color))
    title = f"Seeds that solve {task.label}: {format_named_score(task.success_threshold, task.metrics[0])} or better"
    columns = ["Engine", "Solved seeds", "95% confidence interval", "Median steps to solve", "Range of steps"]
    return Table(title, columns, "lrrrr", rows, f"solved-{slugify_label(task.label)}").drop_empty_columns()


def _format_notes(experiment: ExperimentResults) -> str:
    if not experiment.planned_seeds:
        return "not applicable"
    notes = [f"{count} solved"] if (count := count_solved_seeds(experiment)) else []
    if experiment.failed_runs:
        notes.append(f"{len(experiment.failed_runs)} of {format_count(len(experiment.planned_seeds), 'seed')} FAILED")
    if experiment.unfinished_count:
        notes.append(f"{experiment.unfinished_count} unfinished")
    if not experiment.lr_search:
        notes.append("untuned")
    notes += list_fairness_notes(experiment.engine)
    if experiment.truncated_input_count:
        notes.append(f"{format_count(experiment.truncated_input_count, 'input')} truncated")
    if truncated_output_count := sum(outcome.truncated for outcome in experiment.outcomes.values()):
        notes.append(f"{format_count(truncated_output_count, 'output')} truncated")
    return "; ".join(notes)
