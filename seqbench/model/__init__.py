"""The complete model: embeddings, an engine and an output head, with the loss and decoding.

The names here are public: `Model` is the type of `seqbench.load(...).model`, and the others are for an engine that
wraps an externally pretrained model.
"""

from seqbench.data.preprocessor import Preprocessor
from seqbench.data.tokenizers import PretrainedTokenizer
from seqbench.model.embeddings import EmbeddingsAndHead
from seqbench.model.model import Batch, Model
from seqbench.model.pretrained import PretrainedEmbeddingsAndHead, PretrainedEngine, PretrainedInfo

__all__ = [
    "Batch",
    "EmbeddingsAndHead",
    "Model",
    "Preprocessor",
    "PretrainedEmbeddingsAndHead",
    "PretrainedEngine",
    "PretrainedInfo",
    "PretrainedTokenizer",
]
