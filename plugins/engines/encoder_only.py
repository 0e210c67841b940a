"""The Transformer's encoder by itself, as in BERT.

Devlin, Chang, Lee and Toutanova 2018, "BERT: pre-training of deep bidirectional Transformers for language
understanding", §3. Given image patches, it is the Vision Transformer of Dosovitskiy et al. 2020.

To label a sequence or its positions, nothing has to be generated, so no decoder and no causal mask are needed:
attention is bidirectional. To classify, one learned vector, [CLS], is prepended to the input. It stands for no token,
and learns to gather what the label depends on.

Departures: pre-norm, ReLU and sinusoidal positions by default, like `transformer`, so that comparisons show
the effect of the architecture alone. BERT has `norm: post`, `activation: gelu` and `positions: learned`.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from seqbench.plugins.engines.transformer import Encoder, EncoderOptions
from torch import Tensor, nn

from seqbench.engine import Encoded, Seq2Seq, Setup
from seqbench.hooks import hookimpl
from seqbench.task import Shape


class EncoderOnly(Seq2Seq):
    name = "encoder_only"
    year = 2018
    place = 1
    idea = "The Transformer's encoder alone: attention is bidirectional, and a [CLS] position summarizes the input."
    paper = "Devlin, Chang, Lee and Toutanova 2018"
    shapes = frozenset({Shape.N_TO_1, Shape.N_TO_N})
    Config = EncoderOptions

    def __init__(self, config: EncoderOptions, setup: Setup) -> None:
        super().__init__(config, setup)
        self.cls = nn.Parameter(torch.randn(setup.width))
        self.encoder = Encoder(config, replace(setup, max_length=setup.max_length + 1))

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        x = torch.cat([self.cls.expand(len(source), 1, -1), source], 1)  # [B, 1 + S, D]
        x = self.encoder(x, F.pad(mask, (1, 0), value=True))
        return Encoded(features=x[:, 1:], summary=x[:, 0])


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [EncoderOnly]
