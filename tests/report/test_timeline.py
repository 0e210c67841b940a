"""Ratios of timings in the timeline."""

from dataclasses import replace

import pytest

from seqbench.analysis.verdicts import SignificanceTester
from seqbench.report.styles import assign_styles
from seqbench.report.timeline import build_timeline_section
from tests.fixtures.synthetic_results import read_comparison, write_results


@pytest.mark.parametrize(
    ("throughputs", "device", "expected"),
    [
        ([200, 250, 9000], "cpu", ("2.5× faster (1.8 to 100)", 1)),
        ([50, 50, 50], "cpu", ("2.0× slower (1.8 to 2.2)", -1)),
        ([30, 70, 150], "cpu", ("within the seeds' spread", 0)),
        ([200, 250, 300], "cuda", ("not comparable: environments differ", 0)),
    ],
)
def test_speed_is_ratio_of_medians_within_one_environment(tmp_path, throughputs, device, expected):
    comparison = read_comparison(write_results(tmp_path, {"old": [20, 21, 22], "new": [60, 61, 62]}))
    for label, values, run_device in (("old", [90, 100, 110], "cpu"), ("new", throughputs, device)):
        runs = comparison.experiments["spell", label].runs
        for (seed, run), value in zip(runs.items(), values, strict=True):
            outcome = run.record.outcome.model_copy(update={"train_tokens_per_second": value})
            runs[seed] = replace(run, record=run.record.model_copy(update={"outcome": outcome, "device": run_device}))
    timeline = build_timeline_section(SignificanceTester(comparison), assign_styles(["old", "new"])).blocks[0]
    changes = {change.measurement: (change.text, change.sign) for change in timeline.entries[1].changes}
    assert changes["Training"] == expected
