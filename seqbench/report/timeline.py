"""The report's timeline: each engine's idea, and what it gained or lost on its predecessor."""

from collections.abc import Callable
from statistics import geometric_mean, median
from typing import NamedTuple

from seqbench.analysis.comparison import ExperimentResults
from seqbench.analysis.verdicts import SignificanceTester, Verdict
from seqbench.formatting import format_signed_score, is_percentage
from seqbench.report.blocks import Block, Change, Paragraph, Section, Timeline, TimelineEntry
from seqbench.report.captions import compute_long_range_gradient, share_environment
from seqbench.report.scores import list_fairness_notes
from seqbench.report.styles import Styles

MAX_TIMELINE_TASKS = 6
MIN_CHANGE_RATIO = 1.25
"""A measurement without a confidence interval counts as changed only at this ratio or above."""
VERDICT_SIGNS = {Verdict.SUPPORTED: 1, Verdict.CONTRADICTED: -1, Verdict.NOT_SETTLED: 0}
_LEGEND = (
    "▲ is an improvement and ▼ a regression. A ratio is that of the medians over seeds, averaged over the tasks; "
    "in brackets are the ratios of the least and the most favourable seeds."
)

type _Pair = tuple[ExperimentResults, ExperimentResults]
"""An engine and its predecessor, on one task."""


class TimelineMeasurement(NamedTuple):
    """A measurement that the timeline reports as a ratio between an engine and its predecessor."""

    title: str
    get_values: Callable[[ExperimentResults], list[float]]
    """Returns one value for each seed that has one."""
    increase_word: str
    decrease_word: str
    higher_is_better: bool = True
    is_timing: bool = False


TIMELINE_MEASUREMENTS = (
    TimelineMeasurement(
        "Long-range gradient",
        lambda experiment: [compute_long_range_gradient(each.gradient) for each in experiment.probes if each.gradient],
        "stronger",
        "weaker",
    ),
    TimelineMeasurement(
        "Training", lambda experiment: experiment.training_throughputs, "faster", "slower", is_timing=True
    ),
    TimelineMeasurement(
        "Decoding",
        lambda experiment: [outcome.decode_examples_per_second for outcome in experiment.outcomes.values()],
        "faster",
        "slower",
        is_timing=True,
    ),
    TimelineMeasurement(
        "Decoding state",
        lambda experiment: [probes.state_bytes for probes in experiment.probes if probes.state_bytes],
        "larger",
        "smaller",
        higher_is_better=False,
    ),
)


def build_timeline_section(tester: SignificanceTester, styles: Styles) -> Section:
    """List the engines chronologically. Each is compared with the latest earlier one that shares a task with it."""
    comparison, entries = tester.comparison, []
    history: list[dict[str, ExperimentResults]] = []
    for engine in comparison.engines:
        experiments = (comparison.experiments.get((task.label, engine.label)) for task in comparison.tasks)
        current = {
            experiment.task.label: experiment for experiment in experiments if experiment and experiment.outcomes
        }
        previous = next((earlier for earlier in reversed(history) if current.keys() & earlier.keys()), {})
        history.append(current)
        pairs = [(experiment, previous[label]) for label, experiment in current.items() if label in previous]
        score_changes = [_compute_score_change(tester, *pair) for pair in pairs[:MAX_TIMELINE_TASKS]]
        entries.append(
            TimelineEntry(
                year=engine.year,
                label=engine.label,
                color=styles[engine.label].color,
                idea=engine.idea,
                notes=list(filter(None, [engine.paper, *list_fairness_notes(engine), engine.pretraining])),
                predecessor_label=pairs[0][1].label if pairs else "",
                changes=score_changes + _compute_measurement_changes(pairs),
            )
        )
    blocks: list[Block] = [Timeline(entries)]
    if any(entry.changes for entry in entries):
        blocks.append(Paragraph(_LEGEND))
    return Section("Timeline", blocks)


def _compute_score_change(tester: SignificanceTester, new: ExperimentResults, old: ExperimentResults) -> Change:
    result = tester.compare_experiments(new, old)
    text = format_signed_score(result.difference, new.metric)
    if is_percentage(new.metric):
        text += " points"
    if result.verdict is Verdict.NOT_SETTLED:
        text += f", {result.verdict}"
    return Change(new.task.label, text, VERDICT_SIGNS[result.verdict])


def _compute_measurement_changes(pairs: list[_Pair]) -> list[Change]:
    changes = []
    for measurement in TIMELINE_MEASUREMENTS:
        if measurement.is_timing and not all(map(share_environment, pairs)):
            changes.append(Change(measurement.title, "not comparable: environments differ", 0))
            continue
        values = [(measurement.get_values(new), measurement.get_values(old)) for new, old in pairs]
        if values := [(new, old) for new, old in values if new and old and min(new + old) > 0]:
            changes.append(_compare_values(measurement, values))
    return changes


def _compare_values(measurement: TimelineMeasurement, values: list[tuple[list[float], list[float]]]) -> Change:
    """Compare by the geometric mean over tasks of the ratios of `values`, which are each task's (new, old) seeds."""
    is_increase = geometric_mean(median(new) / median(old) for new, old in values) > 1
    ordered = [(new, old) if is_increase else (old, new) for new, old in values]
    factor = geometric_mean(median(larger) / median(smaller) for larger, smaller in ordered)
    low = geometric_mean(min(larger) / max(smaller) for larger, smaller in ordered)
    high = geometric_mean(max(larger) / min(smaller) for larger, smaller in ordered)
    if low <= 1 and high >= MIN_CHANGE_RATIO:
        return Change(measurement.title, "within the seeds' spread", 0)
    if factor < MIN_CHANGE_RATIO:
        return Change(measurement.title, "about the same", 0)
    factor_text, low_text, high_text = (f"{ratio:,.{1 if ratio < 10 else 0}f}" for ratio in (factor, low, high))
    text = f"{factor_text}× {measurement.increase_word if is_increase else measurement.decrease_word}"
    if low_text != high_text:
        text += f" ({low_text} to {high_text})"
    return Change(measurement.title, text, 1 if is_increase == measurement.higher_is_better else -1)
