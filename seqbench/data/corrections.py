"""The bits that a language model must add to its tokens' to encode a text exactly.

A tokenizer may lose information: an unknown token, lower-casing, or collapsed whitespace. The model is then charged for
the edits that turn its decoded tokens into the text, so that bits per character always measures a lossless code.
"""

import sys
from math import log2

lazy from rapidfuzz.distance import Levenshtein

from seqbench.data.encoding import EncodedSplit
from seqbench.data.preprocessor import Preprocessor
from seqbench.task import Shape

BITS_PER_CODE_POINT = log2(sys.maxunicode + 1)


def compute_correction_bits(split: EncodedSplit, preprocessor: Preprocessor, index: int) -> float:
    """Return the cost of the edits to example `index`. Each has one of 3 operations, a position and a code point."""
    assert split.targets is not None
    text, decoded = str(split.examples[index].target), str(preprocessor.decode(split.targets[index].tolist()))
    return Levenshtein.distance(decoded, text, score_hint=1) * (log2(3 * (len(decoded) + 1)) + BITS_PER_CODE_POINT)


def describe_correction_cost(split: EncodedSplit, preprocessor: Preprocessor) -> list[str]:
    """Return a note on the share of the test `split`'s score that is due to the tokenizer, if it is visible."""
    if preprocessor.shape != Shape.LANGUAGE_MODEL:
        return []
    bits = sum(compute_correction_bits(split, preprocessor, index) for index in range(len(split)))
    if (cost := bits / sum(len(str(example.target)) for example in split.examples)) < 0.005:
        return []
    return [
        f"The tokenizer does not reproduce the test text, and correcting it adds {cost:.2f} bits per character to the "
        "score of each engine that uses it. BPE, or all characters as tokens, without lower-casing, avoids that."
    ]
