"""examples/tour.ipynb, executed in a Jupyter kernel."""

from pathlib import Path

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient


@pytest.mark.slow
def test_tour_notebook_executes_and_ranks_its_engine(tmp_path):
    notebook = nbformat.read(Path(__file__).parents[2] / "examples/tour.ipynb", as_version=4)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    assert "<iframe" in notebook.cells[-1].outputs[0].data["text/html"]
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert not any("\x1b" in output.get("text", "") for output in outputs)
    displays = [output.data["text/plain"] for output in outputs if output.output_type == "display_data"]
    assert [text for text in displays if text.endswith(" runs")] == ["9 of 9 runs", "3 of 3 runs"]
    scores = pd.read_csv(tmp_path / "results/tour/results.csv").query("split == 'test'").groupby("engine").value
    assert scores.count().to_dict() == dict.fromkeys(["mlp", "rnn", "lstm", "pooling"], 3)
    assert scores.mean()["pooling"] > scores.mean()["mlp"]
