"""Profiles each engine against sequence length, once training has ended and the machine is idle."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from seqbench.engine import Setup
from seqbench.evaluation.profiling import profile_lengths
from seqbench.execution.local import preserve_global_state
from seqbench.planning.entries import PlannedEngine
from seqbench.planning.plan import Plan
from seqbench.store import files
from seqbench.store.ownership import write_files
from seqbench.store.reading import read_scaling
from seqbench.store.records import RunRecord, Scaling, ScalingPoint
from seqbench.task import Shape
from seqbench.training.hardware import configure_torch

logger = logging.getLogger(__name__)

_MAX_ENGINES = 12


def measure_scaling(plan: Plan, records: Sequence[RunRecord], output_directory: Path) -> None:
    """Add each engine to scaling.json, at the size of its first finished run. A stored profile is kept."""
    first_records: dict[str, RunRecord] = {}
    for record in records:
        if record.outcome and not record.engine.pretraining and len(first_records) < _MAX_ENGINES:
            first_records.setdefault(record.engine.label, record)
    engines, points = {engine.info.label: engine for engine in plan.engines}, read_scaling(output_directory).points
    new_points = {
        record.id: _profile_engine(engines[label], record)
        for label, record in first_records.items()
        if record.id not in points
    }
    if new_points:
        write_files(output_directory, {files.SCALING: Scaling(points=points | new_points).model_dump_json()})


def _profile_engine(engine: PlannedEngine, record: RunRecord) -> list[ScalingPoint]:
    shape = Shape(record.task.shape)
    try:
        with preserve_global_state():
            configure_torch(record.training)
            points = profile_lengths(
                lambda max_length: engine.engine_class(engine.config, Setup(record.width, shape, max_length)),
                torch.device(record.device),
            )
            return list(points)
    except Exception as error:  # a missing chart must not cost the report
        logger.warning("%s could not be profiled: %s: %s", record.engine.label, type(error).__name__, error)
        return []
