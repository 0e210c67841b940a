"""The multi-layer perceptron: the baseline before recurrence.

Rumelhart, Hinton and Williams 1986, "Learning representations by back-propagating errors".

The same small network is applied at every position independently. A sequence's summary is the mean
over its positions, so "dog bites man" and "man bites dog" are the same input. As a tagger it gives a word the same tag
everywhere, and as a language model it knows only the previous token. It cannot turn one sequence into another.
"""

from pydantic import PositiveInt
from torch import Tensor, nn

from seqbench.engine import Encoded, Seq2Seq, Setup
from seqbench.hooks import hookimpl
from seqbench.layers import Dropout, Linear
from seqbench.options import Options
from seqbench.task import Shape


class MLPOptions(Options):
    layers: PositiveInt = 2


class MLP(Seq2Seq):
    name = "mlp"
    year = 1986
    idea = "Apply the same small network at every position, blind to order."
    paper = "Rumelhart, Hinton and Williams 1986"
    shapes = frozenset(Shape) - {Shape.N_TO_M}
    Config = MLPOptions

    def __init__(self, config: MLPOptions, setup: Setup) -> None:
        super().__init__(config, setup)
        self.network = nn.Sequential()
        for _ in range(config.layers):
            self.network.extend([Linear(setup.width, setup.width), nn.ReLU(), Dropout(setup.dropout)])

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        features = self.network(source)
        is_real = mask[:, :, None]  # [B, S, 1]
        return Encoded(features, summary=(features * is_real).sum(1) / is_real.sum(1))

    def decode(self, target: Tensor, state: None) -> tuple[Tensor, None]:
        return self.network(target), None


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [MLP]
