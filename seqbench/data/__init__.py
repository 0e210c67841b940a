"""The data pipeline: readers, downloads, splits, tokenizers and batching.

The names exported here are the public API for task plugins. None of them imports torch.
"""

from seqbench.data.assembly import DataOptions, assemble
from seqbench.data.downloads import RemoteDataset
from seqbench.data.readers import read
from seqbench.data.readers.context import ReadOptions, ReadResult
from seqbench.data.readers.media import log_mel, patches
from seqbench.data.splits import Splits, merge_references, split, split_in_order

__all__ = [
    "DataOptions",
    "ReadOptions",
    "ReadResult",
    "RemoteDataset",
    "Splits",
    "assemble",
    "log_mel",
    "merge_references",
    "patches",
    "read",
    "split",
    "split_in_order",
]
