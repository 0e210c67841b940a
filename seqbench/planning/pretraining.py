"""Plans a recipe's pretraining stage: its corpus, its tokenizer, and the task that each objective makes of them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqbench.data.batching import DEFAULT_BATCH_SIZE
from seqbench.data.encoding import EncodedDataset, hash_dataset
from seqbench.data.preprocessor import Preprocessor
from seqbench.data.ragged import Ragged
from seqbench.data.tokenizers import fit_tokenizer
from seqbench.engine import ObjectiveName
from seqbench.options import DecodingOptions, TrainingOptions
from seqbench.planning.entries import PlannedEngine, PlannedTask, configure_plugin
from seqbench.planning.fingerprint import hash_values
from seqbench.pretraining.corpus import build_corpus
from seqbench.pretraining.objectives import OBJECTIVES, SENTINELS
from seqbench.recipe import Recipe, RecipeDocument
from seqbench.recipe.overrides import SweepVariant, merge_options
from seqbench.registry.loader import Registry
from seqbench.store.records import MetricInfo, Protocol, TaskInfo
from seqbench.task import Dataset, Shape

_LOSS_METRIC = MetricInfo(name="loss", title="Loss (nats a token)", higher_is_better=False, version="1")
_MAX_CORPUS_COPIES = 10
"""Each epoch masks different tokens, for up to this many epochs."""


class PretrainingPlan:
    """The corpus and tokenizer of `recipe.pretraining`. `datasets` are those of the recipe's tasks."""

    def __init__(
        self, document: RecipeDocument, recipe: Recipe, registry: Registry, datasets: Sequence[Dataset]
    ) -> None:
        assert recipe.pretraining is not None
        self.entry = entry = recipe.pretraining
        self.name = entry.label or entry.name
        self.label = f"pretraining_{self.name}"
        variant = SweepVariant(entry, document.root["pretraining"], self.label, self.label, {})
        self.task_class, self.config = configure_plugin(document, variant, registry.tasks)
        with document.locate_errors(variant.section, "name", "pretraining"):
            self.corpus = corpus = build_corpus(self.task_class().load(self.config), datasets, entry.task_inputs)
            texts = [[str(example.target) for example in split] for split in (corpus.train, corpus.validation)]
            self.tokenizer = fit_tokenizer(texts[0], corpus.target_tokens, SENTINELS)
        self.train_ids, self.validation_ids = (
            Ragged.from_ids(filter(None, self.tokenizer.encode(split_texts))) for split_texts in texts
        )
        self.data_digest = hash_values(hash_dataset(corpus), corpus.target_tokens)
        hardware = recipe.training.model_dump(include={"precision", "threads"})
        self.training = merge_options(TrainingOptions(**hardware, label_smoothing=0), entry.training)
        self._tasks: dict[tuple[ObjectiveName, int], PlannedTask] = {}

    def equalize_max_length(self, tasks: Sequence[PlannedTask]) -> list[PlannedTask]:
        """Give all text `tasks` one `max_length`: learned positions transfer only between tables of one size."""
        corpus_length = 2 * int(max(self.train_ids.lengths.max(), self.validation_ids.lengths.max())) + 4
        max_length = max([corpus_length, *(task.data.max_length for task in tasks if task.data.preprocessor.words)])
        return [
            replace(task, data=replace(task.data, max_length_override=max_length))
            if task.data.preprocessor.words
            else task
            for task in tasks
        ]

    def describe_engine(self, engine: PlannedEngine) -> PlannedEngine:
        """Return `engine` with a description of its pretraining, for the report."""
        if engine.objective is None:
            return engine
        task_inputs = " and of the unlabelled training inputs" if self.entry.task_inputs else ""
        description = (
            f"Pretrained for {self.entry.budget.steps:,} steps by {OBJECTIVES[engine.objective].title}, on "
            f"{len(self.train_ids.values):,} tokens of {self.name}{task_inputs}."
        )
        return replace(engine, info=engine.info.model_copy(update={"pretraining": description}))

    def get_task(self, objective: ObjectiveName, max_length: int) -> PlannedTask:
        """Return the task that a pretraining run with `objective` trains on."""
        if (objective, max_length) not in self._tasks:
            data = replace(self._encode_corpus(objective), max_length_override=max_length)
            info = self._create_task_info(objective, data)
            self._tasks[objective, max_length] = PlannedTask(
                self.config, info, self.corpus, data, self.training, code_digest=objective, is_importable=True
            )
        return self._tasks[objective, max_length]

    def _encode_corpus(self, objective: ObjectiveName) -> EncodedDataset:
        (shape, create_split, _), budget, ids = OBJECTIVES[objective], self.entry.budget, self.train_ids
        batch_size = (budget.batch_tokens or 0) / ids.lengths.mean() or budget.batch_size or DEFAULT_BATCH_SIZE
        copy_count = min(_MAX_CORPUS_COPIES, int(np.ceil(budget.steps * batch_size / len(ids))))
        repeated = Ragged(np.tile(ids.values, copy_count), np.tile(ids.lengths, copy_count))
        rng = np.random.default_rng(0)
        validation, train = (create_split(rows, len(self.tokenizer), rng) for rows in (self.validation_ids, repeated))
        source_tokenizer = None if train.sources is None else self.tokenizer
        preprocessor = Preprocessor(shape=shape, source=source_tokenizer, target=self.tokenizer)
        if shape == Shape.N_TO_M and train.targets:
            preprocessor = preprocessor.fit_output_limits(train.lengths, train.targets.lengths)
        return EncodedDataset(preprocessor, train, validation, validation)

    def _create_task_info(self, objective: ObjectiveName, data: EncodedDataset) -> TaskInfo:
        return TaskInfo(
            name=self.task_class.name,
            label=self.label,
            family=self.label,
            options=self.config.model_dump(mode="json"),
            description=f"Pretraining by {OBJECTIVES[objective].title}. {self.task_class.description}",
            credit=self.task_class.credit,
            shape=data.preprocessor.shape.value,
            metrics=[_LOSS_METRIC],
            protocol=Protocol(
                data=self.data_digest,
                tokenizer={"target": self.corpus.target_tokens.model_dump()},
                budget=self.entry.budget,
                decoding=DecodingOptions(),
                metrics={_LOSS_METRIC.name: _LOSS_METRIC.version},
            ),
            sizes={"train": len(self.train_ids), "validation": len(self.validation_ids), "test": 0},
            longest_trained=int(self.train_ids.lengths.max()),
            notes=list(self.corpus.notes),
            reading=dict(self.corpus.reading),
        )
