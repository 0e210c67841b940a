"""Replace results/reference/NAME with a reduced copy of results/NAME: `python -m benchmarks.reference NAME...`.

The copy keeps the files that confidence intervals and merging need. Its report is built from the copy, so it can be
rebuilt from a clone.
"""

import argparse
import json
import shutil
from pathlib import Path

from seqbench.report import make_report
from seqbench.store import files
from seqbench.store.reading import StoredRun, read_probes, read_results
from seqbench.store.writing import write_run

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"

RECIPES_WITH_CURVES = {"history", "attention", "ablations", "translation", "five-minutes"}
"""Recipes whose learning curves justify their disk space."""
RECIPES_WITH_PROBES = {"history", "recurrence", "scaling", "parallelism", "beyond", "translation"}
"""Recipes whose gradient norms, FLOPs and state sizes justify their disk space."""
RECIPES_WITH_EXAMPLES = {"history"}
"""Recipes whose reports may quote their data, in attention maps and example predictions."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="+", metavar="NAME")
    for recipe in parser.parse_args().recipes:
        export_reference_results(recipe)


def export_reference_results(recipe: str) -> None:
    source, destination = RESULTS_DIRECTORY / recipe, RESULTS_DIRECTORY / "reference" / recipe
    runs = read_results(source).runs.values()
    shutil.rmtree(destination, ignore_errors=True)
    for run in runs:
        write_run(destination / run.directory.relative_to(source), run.record, select_run_files(recipe, run))
    filenames = [files.MANIFEST, files.RECIPE]
    if recipe in RECIPES_WITH_PROBES:
        filenames.append(files.SCALING)
    for filename in filenames:
        shutil.copy(source / filename, destination)
    make_report(destination)


def select_run_files(recipe: str, run: StoredRun) -> dict[str, bytes]:
    """Return the contents of the files to export for `run`, by filename."""
    if not run.record.outcome:
        return {}
    scores = [int(score) if score.is_integer() else score for score in run.read_example_scores()]
    contents = {files.EXAMPLE_SCORES: json.dumps(scores, separators=(",", ":")).encode()}
    if files.EXAMPLE_GROUPS in run.record.files:
        contents[files.EXAMPLE_GROUPS] = run.read_file(files.EXAMPLE_GROUPS)
    if recipe in RECIPES_WITH_CURVES:
        contents[files.CURVE] = run.read_file(files.CURVE)
    if recipe in RECIPES_WITH_PROBES:
        contents[files.PROBES] = read_probes(run).model_dump_json(include={"flops", "state_bytes", "gradient"}).encode()
    if recipe in RECIPES_WITH_EXAMPLES:
        contents |= {filename: run.read_file(filename) for filename in (files.PROBES, files.PREDICTIONS)}
    return contents


if __name__ == "__main__":
    main()
