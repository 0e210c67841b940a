"""Externally pretrained models: BERT, T5, GPT and their descendants, through `transformers`.

Devlin et al. 2018; Raffel et al. 2020; Radford et al. 2019. The library is that of Wolf et al. 2020.

Every other engine here starts from random weights and learns only from the task's examples. These were pretrained on
billions of words, and the task only fine-tunes them. The architectures are those of `encoder_only`, `transformer` and
`decoder_only`; the difference is in the weights.

A model is split at this framework's boundaries. Its embedding table and output head replace the framework's, and its
layers become the engine. So it is trained by the same loop, and decoded by the same search, as all the others.

Departures: a classifier is one linear layer, on [CLS] or on the last token. Dropout is the recipe's, not the model's.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from seqbench.plugins.engines.huggingface import hub
from seqbench.plugins.engines.huggingface.families import FAMILIES
from torch import Tensor, nn

from seqbench.engine import Encoded, Seq2Seq, Setup, State
from seqbench.errors import InputError
from seqbench.hooks import hookimpl
from seqbench.model import (
    EmbeddingsAndHead,
    Preprocessor,
    PretrainedEmbeddingsAndHead,
    PretrainedEngine,
    PretrainedInfo,
    PretrainedTokenizer,
)
from seqbench.options import Options
from seqbench.task import Shape

_FROZEN_LR = 2e-3
_RANDOM_WEIGHTS_LR = 2e-4


class HuggingFaceOptions(Options):
    model: str | Path = ""
    """A model id on the Hugging Face hub, or a directory."""
    revision: str | None = None
    """A branch, a tag or a commit. Planning replaces it with the commit, or with a digest of the directory."""
    random_weights: bool = False
    """Use the architecture and tokenizer without the pretrained weights."""
    frozen: bool = False
    """Train only the output head."""
    prefix: str = ""
    """Text to prepend to each source, such as T5's "translate English to German: "."""


class HuggingFace(PretrainedEngine):
    name = "huggingface"
    year = 2019
    idea = "Start from a model that was pretrained on billions of words, and fine-tune it on the task."
    paper = "Devlin et al. 2018; Radford et al. 2019; Raffel et al. 2020"
    lr = 5e-5
    argument = "model"
    Config = HuggingFaceOptions

    def __init__(self, config: HuggingFaceOptions, setup: Setup, network: Any = None) -> None:
        """`network` is a `transformers` model, by default with random weights. Its input embeddings are removed."""
        network = network or hub.build_network(hub.read_architecture(config.model, config.revision), setup.dropout)
        family = FAMILIES[hub.get_family_name(network.config)]
        if setup.shape not in family.shapes:
            raise InputError(f"{config.model} is {family.idea}, which does not support the task shape {setup.shape}.")
        max_length = hub.get_max_length(network) or setup.max_length
        if setup.max_length > max_length:
            raise InputError(
                f"{config.model} has {max_length:,} positions, but the task needs {setup.max_length:,}. "
                "Use shorter examples."
            )
        super().__init__(config, replace(setup, width=network.config.hidden_size, max_length=max_length))
        self.body = family(network, self.setup).train()
        if config.frozen:
            self.body.requires_grad_(False)

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        return self.body.encode(source, mask)

    def decode(self, target: Tensor, state: State) -> tuple[Tensor, State]:
        return self.body.decode(target, state)

    def forward(self, source: Tensor, mask: Tensor, target: Tensor) -> Tensor:
        return self.body(source, mask, target)

    def reorder(self, state: State, rows: Tensor) -> State:
        return self.body.reorder(state, rows)

    def state_bytes(self, state: State) -> int:
        return self.body.state_bytes(state)

    @classmethod
    def resolve_info(cls, config: HuggingFaceOptions, directory: Path) -> PretrainedInfo:
        model, revision = hub.resolve_revision(config.model, config.revision, directory)
        network_config = hub.create_network_config(hub.read_architecture(model, revision))
        family = FAMILIES[hub.get_family_name(network_config)]
        name = model.name if isinstance(model, Path) else model
        description = f"Pretrained elsewhere: {name}, revision {revision[:12]}."
        if config.frozen:
            description += " Only its head is trained."
        return PretrainedInfo(
            config=config.model_copy(update={"model": model, "revision": revision}),
            libraries=hub.format_library_versions(),
            shapes=family.shapes,
            width=network_config.hidden_size,
            lr=_FROZEN_LR if config.frozen else _RANDOM_WEIGHTS_LR if config.random_weights else family.lr,
            pretraining=None if config.random_weights else description,
        )

    @classmethod
    def load_tokenizer(cls, config: HuggingFaceOptions, shape: Shape) -> PretrainedTokenizer:
        return hub.load_tokenizer(config.model, config.revision, shape, config.prefix)

    @classmethod
    def build_with_embeddings(
        cls, config: HuggingFaceOptions, setup: Setup, preprocessor: Preprocessor
    ) -> tuple[EmbeddingsAndHead, Self]:
        tokenizer = preprocessor.target if preprocessor.source is None else preprocessor.source
        if not isinstance(tokenizer, PretrainedTokenizer):
            raise InputError(
                f"{cls.name} needs the pretrained model's tokenizer. Train it, and use the output directory."
            )
        return cls._split_network(hub.build_network(tokenizer.architecture, setup.dropout), config, setup, preprocessor)

    def load_weights(self, ends: EmbeddingsAndHead, preprocessor: Preprocessor) -> None:
        if self.config.random_weights:
            return
        network = hub.load_network(self.config.model, self.config.revision)
        ids = torch.arange(4)[None] + 5
        return_logits = isinstance(preprocessor.target, PretrainedTokenizer)
        expected = type(self.body).compute_reference_output(network, ids, return_logits)
        pretrained_ends, pretrained_engine = self._split_network(network, self.config, self.setup, preprocessor)
        actual = pretrained_engine._compute_output(pretrained_ends, ids, return_logits)
        if not torch.allclose(actual, expected, atol=1e-3 * expected.abs().max()):
            raise InputError(
                f"the outputs of {self.config.model} differ between seqbench and transformers, so its architecture "
                f"({network.config.model_type}) is not supported."
            )
        ends.load_state_dict(pretrained_ends.state_dict())
        self.load_state_dict(pretrained_engine.state_dict())

    @classmethod
    def _split_network(
        cls, network: Any, config: HuggingFaceOptions, setup: Setup, preprocessor: Preprocessor
    ) -> tuple[EmbeddingsAndHead, Self]:
        table, head = network.get_input_embeddings(), network.get_output_embeddings()
        if table.embedding_dim != network.config.hidden_size:
            raise InputError(
                f"{config.model} has embedding size {table.embedding_dim} and hidden size "
                f"{network.config.hidden_size}, but seqbench requires them to be equal."
            )
        if not getattr(network.config, "share_encoder_decoder_embeddings", True):
            raise InputError(f"{config.model} has separate source and target embeddings, but seqbench needs one table.")
        # For T5, True with a tied head and False otherwise. None for other architectures.
        scales_outputs = getattr(network.config, "scale_decoder_outputs", None)
        if head is not None and head.weight is table.weight:
            if config.frozen or scales_outputs is False or head.bias is not None:
                head.weight = nn.Parameter(table.weight.detach().clone())
            else:
                head = None
        engine = cls(config, setup, network)
        scale = engine.setup.width**-0.5 if scales_outputs else 1.0
        table.requires_grad_(not config.frozen)
        logit_bias = network.final_logits_bias[0] if hasattr(network, "final_logits_bias") else None
        return PretrainedEmbeddingsAndHead(preprocessor, engine.setup, table, head, scale, logit_bias), engine

    @torch.no_grad()
    def _compute_output(self, ends: EmbeddingsAndHead, ids: Tensor, return_logits: bool) -> Tensor:
        """Compute the equivalent of `compute_reference_output` with the split model."""
        embeddings, mask = ends.eval().embed_source(ids), torch.ones_like(ids, dtype=torch.bool)
        if not return_logits:
            return self.eval().encode(embeddings, mask).features
        state = self.eval().encode(embeddings, mask).state if self.body.is_encoder_decoder else None
        hidden = ends.prepare_head_input(self.decode(embeddings, state)[0])
        return nn.functional.linear(hidden, *ends.get_head_parameters())


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [HuggingFace]
