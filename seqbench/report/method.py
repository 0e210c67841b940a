"""The report's method section: the protocol, the statistics, budgets, hyperparameters, credits and hardware."""

from collections import defaultdict

from seqbench.analysis.comparison import Comparison, deduplicate_texts
from seqbench.analysis.settings import HARDWARE_KEYS, get_training_settings
from seqbench.formatting import format_list, format_settings, format_with_si_prefix
from seqbench.options import BudgetOptions
from seqbench.report.blocks import Block, BulletList, CodeBlock, Paragraph, Row, Section, Table

PROTOCOL_DESCRIPTION = (
    "For a given task and seed, every engine saw the same examples, tokens and batches in the same order, unless the "
    "summary says that their training differs. Widths were solved to meet the parameter budget, unless the recipe set "
    "one. Learning rates and checkpoints were selected on validation data alone. Test outputs were decoded without "
    "teacher forcing and scored against the original references."
)
STATISTICS_DESCRIPTION = (
    "A score is the mean ± standard deviation over seeds. Its 95% confidence interval is Welch's t interval over "
    "seeds, plus the sampling variance of the test examples, or of their groups; for a difference, that variance is "
    "paired. A percentage gets at least Wilson's interval, and no interval leaves its metric's range. Verdicts are "
    "Bonferroni-corrected for the number of claims or, for a pair that no claim names, for the number of pairs on the "
    "task. They apply only to these engines, at this budget, on this data."
)
SUCCESS_DESCRIPTION = (
    "On a task with a success threshold, verdicts without a margin compare the numbers of solved seeds by Boschloo's "
    "exact test, and their intervals are Clopper–Pearson's. A diverged seed is unsolved. Steps to solve are counted to "
    "the first validation that reached the threshold."
)


def build_method_section(comparison: Comparison) -> Section:
    """Describe how the results were produced: budgets, hyperparameters, data credits, hardware and commands."""
    commands = deduplicate_texts(source.manifest.command for source in comparison.sources)
    labels_by_credit = {task.credit: task.family for task in comparison.tasks if task.credit}
    credit_items = [Paragraph(credit, f"Data for {label}:") for credit, label in labels_by_credit.items()]
    blocks: list[Block] = [
        Paragraph(PROTOCOL_DESCRIPTION, "Protocol."),
        Paragraph(_describe_statistics(comparison), "Statistics."),
        _build_budget_table(comparison),
        _build_hyperparameter_section(comparison),
        BulletList(credit_items + _describe_environments(comparison)),
        Paragraph("", "To reproduce:"),
        *map(CodeBlock, commands),
    ]
    return Section("Method", blocks)


def _describe_statistics(comparison: Comparison) -> str:
    sentences = [STATISTICS_DESCRIPTION]
    if looks := next((source.manifest.looks for source in comparison.sources if source.manifest.looks), None):
        sentences.append(
            f"Looks at {format_list(map(str, looks))} seeds were planned, with "
            f"{format_list(f'{share:.0%}' for share in looks.values())} of alpha. Engines got more seeds while a "
            "verdict on them was not settled, and each verdict uses the last look that both of its engines reached."
        )
    if any(task.success_threshold is not None for task in comparison.tasks):
        sentences.append(SUCCESS_DESCRIPTION)
    return " ".join(sentences)


def _build_budget_table(comparison: Comparison) -> Table:
    rows = []
    for task in comparison.tasks:
        budget = task.protocol.budget
        cells = [
            task.label,
            *(f"{task.sizes.get(split, 0):,}" for split in ("train", "validation", "test")),
            f"{budget.examples:,}" if budget.examples else "",
            f"{budget.parameters:,}",
            _format_training_budget(budget),
            f"{budget.batch_tokens:,} tokens" if budget.batch_tokens else f"{budget.batch_size or 64:,} examples",
            str(task.protocol.decoding.beam) if task.shape == "n-to-m" else "",
        ]
        rows.append(Row(cells))
    columns = ["Task", "Train", "Validation", "Test", "Trained on", "Parameters", "Training", "Batch size", "Beam size"]
    return Table("Examples and budgets", columns, "l" + "r" * 8, rows, "budgets").drop_empty_columns()


def _format_training_budget(budget: BudgetOptions) -> str:
    if budget.flops:
        return format_with_si_prefix(budget.flops, "FLOP")
    return f"{budget.seconds:,g} s" if budget.seconds else f"{budget.steps:,} steps"


def _build_hyperparameter_section(comparison: Comparison) -> Section:
    rows, labels_by_settings = [], defaultdict(list)
    for task in comparison.tasks:
        for experiment in comparison.list_scored_experiments(task):
            record = experiment.record
            searched = ", ".join(f"{lr:g}" for lr in sorted(experiment.lr_search)) or "untuned"
            training = get_training_settings(record) | record.training.model_dump(include=HARDWARE_KEYS)
            cells = [str(record.width), f"{training.pop('steps'):,}", training["optimizer"], training["schedule"]]
            cells += [f"{record.lr:g}", searched, format_settings(experiment.chosen_options)]
            rows.append(Row([task.label, experiment.label, *cells]))
            settings = format_settings(training)
            labels_by_settings[settings].append(f"{experiment.label} on {task.label}")
    columns = ["Task", "Engine", "Width", "Steps", "Optimizer", "Schedule"]
    columns += ["Learning rate", "Learning rates searched", "Chosen by tuning"]
    table = Table("Widths, steps and learning rates", columns, "llrrllrll", rows, "rates").drop_empty_columns()

    items = [
        Paragraph(format_settings(entry.options), f"{entry.label}:")
        for entry in (*comparison.engines, *comparison.tasks)
        if entry.options
    ]
    for settings, labels in labels_by_settings.items():
        prefix = "Training:" if len(labels_by_settings) == 1 else f"Training of {format_list(labels)}:"
        items.append(Paragraph(settings, prefix))
    return Section("Widths, steps, learning rates and options", [table, BulletList(items)], is_collapsed=True)


def _describe_environments(comparison: Comparison) -> list[Paragraph]:
    records = (run.record for experiment in comparison.experiments.values() for run in experiment.completed_runs)
    environments = deduplicate_texts(format_settings({"device": each.device} | each.environment) for each in records)
    items = [Paragraph(f"{environment}.", "Environment:") for environment in environments]
    if len(environments) > 1:
        items.append(Paragraph("Times from different environments are not comparable."))
    return items
