"""Error annotation of predictions."""

from seqbench.report.diagnostics import annotate_errors


def test_errors_are_annotated_against_nearest_reference():
    spans = annotate_errors("K AH T", ["D AO G", "K AE T S"])
    assert [span.text for span in spans if span.is_error] == ["AH", "∅"]
    assert annotate_errors("학교에", ["학교로"]) == [("학교", False), ("에", True)]
