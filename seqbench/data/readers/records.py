"""Parses JSON records: JSON Lines, a document that holds one array of objects, and chat transcripts."""

import json
import re
from typing import Any

from seqbench.data.readers.containers import format_cell
from seqbench.data.readers.context import ReadContext
from seqbench.data.readers.table import Table
from seqbench.data.readers.text import split_lines
from seqbench.errors import format_value

_CHAT_LAYOUTS = {"messages": ("role", "content"), "conversations": ("from", "value")}
"""The key of a record's turns -> the keys of a turn's speaker and text. The layouts are OpenAI's and ShareGPT's."""
_ASSISTANT_ROLES = ("assistant", "gpt")


def parse_json(text: str, context: ReadContext, keep_blank: bool) -> Table:
    """Return a table with a column for each key of the records in `text`."""
    records = _parse_records(text, context, keep_blank)
    for line_number, record in records.items():
        if not isinstance(record, dict):
            raise context.create_error(
                f'expected an object like {{"text": ..., "label": ...}}, got {format_value(record)}.', line_number
            )
    line_numbers, objects = list(records), list(map(_unwrap_record, records.values()))
    if key := next((key for key in _CHAT_LAYOUTS if any(_has_turns(record, key) for record in objects)), None):
        objects = [record | _convert_chat(record, key) for record in objects]
        if not keep_blank:  # prediction writes the turns back
            objects = [{name: value for name, value in record.items() if name != key} for record in objects]
        context.resolve_option("source", ("prompt",))
        context.resolve_option("target", "response")
    names = list(dict.fromkeys(name for record in objects for name in record))
    rows = [[format_cell(record.get(name)) for name in names] for record in objects]
    if re.search(r"\\u[dD][89a-fA-F]", text):
        for row, line_number in zip(rows, line_numbers, strict=True):
            if surrogate := re.search("[\ud800-\udfff]", "".join(row)):
                raise context.create_error(
                    f"{surrogate[0]!a} is an unpaired surrogate, such as a truncated emoji. Remove it.", line_number
                )
    typed_rows = [[record.get(name) for name in names] for record in objects] if keep_blank else None
    return Table(names, rows, line_numbers, context, typed_rows=typed_rows)


def _parse_records(text: str, context: ReadContext, keep_blank: bool) -> dict[int, Any]:
    """Return the records by line number or, if `text` is one JSON document, by position."""
    lines = split_lines(text)
    is_one_value = sum(bool(line.strip()) for line in lines) == 1 or not re.match(r"\s*\{.*\}[^\S\n]*(\n|$)", text)
    if is_one_value:
        document = _decode_json(text, 1, context)
        arrays = {"": document} if isinstance(document, list) else {}
        if isinstance(document, dict) and not any(_has_turns(document, key) for key in _CHAT_LAYOUTS):
            arrays = {key: value for key, value in document.items() if _is_object_array(value)}
        if len(arrays) > 1:
            raise context.create_error(
                f"the document has several arrays of records: {', '.join(map(format_value, arrays))}. "
                "Save each to its own file."
            )
        context.unit = "item" if arrays else "line"
        return dict(enumerate(next(iter(arrays.values()), [document]), 1))
    records = {}
    for line_number, line in enumerate(lines, 1):
        if line.strip() or keep_blank:
            records[line_number] = _decode_json(line.strip() or "{}", line_number, context)
        else:
            context.ignored["blank"].append(line_number)
    return records


def _decode_json(text: str, line_number: int, context: ReadContext) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        message = f"invalid JSON ({getattr(error, 'msg', error)}). Expected one object per line, or an array of them."
        raise context.create_error(message, line_number + getattr(error, "lineno", 1) - 1) from None


def _is_object_array(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _unwrap_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the nested object of a single-key record, such as {"translation": {"de": ..., "en": ...}}."""
    first_value = next(iter(record.values()), None)
    return first_value if len(record) == 1 and isinstance(first_value, dict) else record


def _has_turns(record: dict[str, Any], key: str) -> bool:
    return _is_object_array(turns := record.get(key)) and all(_CHAT_LAYOUTS[key][0] in turn for turn in turns or ())


def _convert_chat(record: dict[str, Any], key: str) -> dict[str, str]:
    """Return the assistant's last turn as the response, and the turns before it as the prompt."""
    if not _has_turns(record, key):
        return {}
    role_key, text_key = _CHAT_LAYOUTS[key]
    turns = [(turn[role_key], _extract_text(turn.get(text_key))) for turn in record[key]]
    response = turns.pop()[1] if turns[-1][0] in _ASSISTANT_ROLES else ""
    prompt = turns[0][1] if len(turns) == 1 else "\n".join(f"{role}: {text}" for role, text in turns)
    return {"prompt": prompt, "response": response}


def _extract_text(content: Any) -> str:
    """Return the text of a turn's `content`: a string, or a list of parts."""
    return (
        " ".join(format_cell(part.get("text")) for part in content)
        if _is_object_array(content)
        else format_cell(content)
    )
