"""The exception for invalid user input, and the formatting of its messages."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

_MAX_VALUE_LENGTH = 40


class InputError(ValueError):
    """Invalid user input, as opposed to a bug in seqbench or in a plugin.

    The message gives the location, the value and the fix. It names an option by its Python keyword in back quotes:
    `max_length`, `encoding=cp949`, `set['lstm.layers']`. The command line converts these to flags, and prints the
    message without a traceback.
    """

    exit_code = 2


class AmbiguousInputError(InputError):
    """Data that has several readings. The command line prints each of `alternatives` as a complete command.

    Attributes:
        question: What is ambiguous.
        alternatives: Sets of keywords. Each settles the question, when it is added to the call that raised it.
    """

    def __init__(self, question: str, alternatives: Sequence[Mapping[str, object]]) -> None:
        super().__init__(question, alternatives)
        self.question, self.alternatives = question, alternatives

    def __str__(self) -> str:
        lines = (", ".join(f"{name}={value!r}" for name, value in options.items()) for options in self.alternatives)
        return f"{self.question}\nFor example, pass:\n  " + "\nor:\n  ".join(lines)


def format_unknown_name(kind: str, name: object, valid_names: Iterable[str]) -> str:
    """Format the error message for an unknown name, with the closest valid name as a suggestion.

    Args:
        kind: What the name denotes, such as "engine".
        name: The name that the user gave.
        valid_names: The names to list and to suggest from.
    """
    names = sorted(valid_names)
    if not names:
        return f"unknown {kind} {name!r}; there are none to choose from."
    matches = get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}."


def format_value(value: object) -> str:
    """Quote, escape and truncate a user-supplied `value` for a message."""
    text = str(value)
    return repr(text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 3] + "...")
