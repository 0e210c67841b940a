"""Parses the formats of data archives: UCR and .ts time series, ARFF, FASTA and pronunciation lexicons."""

import io
import re

import numpy as np
lazy from scipy.io import arff

from seqbench.data.readers.containers import format_cell, import_optional
from seqbench.data.readers.context import ReadContext
from seqbench.data.readers.numbers import normalize_class_id, parse_numbers
from seqbench.data.readers.table import Table
from seqbench.data.readers.text import split_lines
from seqbench.task import Shape

_FASTA_FIELD_PATTERN = re.compile(r"(?<![^\s\[])(\w+)=([^\s\]]*)")


def parse_ucr(text: str, context: ReadContext) -> Table:
    """Parse the UCR time series archive's format: each line is a label followed by values."""
    rows, line_numbers = [], []
    for line_number, line in enumerate(map(str.strip, split_lines(text)), 1):
        if line:
            rows.append(line.split() if re.search(r"[^,]\s", line) else line.split(","))
            line_numbers.append(line_number)
        else:
            context.ignored["blank"].append(line_number)
    for row in rows:
        row[0] = normalize_class_id(row[0])  # the archive writes class 1 as 1.0000000e+00
    column_count = max(map(len, rows), default=0)
    if "format" not in context.inferred_options:
        context.resolve_option("target", "1")
    names = [str(position) for position in range(1, column_count + 1)]
    return Table(
        names, [row + [""] * (column_count - len(row)) for row in rows], line_numbers, context, has_header=False
    )


def parse_ts(text: str, context: ReadContext) -> Table:
    """Parse the multivariate .ts format. After @data, each line is channel:...:label, with comma-separated values."""
    metadata: dict[str, str] = {}
    table = Table(["source", "target"], [], [], context)
    for line_number, line in enumerate(map(str.strip, split_lines(text)), 1):
        if line.startswith("@"):
            name, *values = line.lower().split()
            metadata[name] = values[0] if values else ""
        elif line and not line.startswith(("#", "%")):
            if "@data" not in metadata or metadata.get("@timestamps") == "true":
                raise context.create_error("a series must follow an @data line and have no timestamps.", line_number)
            fields = line.split(":")
            label = fields.pop() if "true" in (metadata.get("@classlabel"), metadata.get("@targetlabel")) else ""
            channels = parse_numbers([field.split(",") for field in fields], [line_number] * len(fields), context)
            if len({len(channel) for channel in channels}) != 1:
                raise context.create_error("expected channels of equal length, then a colon and a label.", line_number)
            table.rows.append([str(np.stack(channels, axis=1).tolist()).replace("nan", "null"), label])
            table.line_numbers.append(line_number)
    context.resolve_option("input", "series")
    context.resolve_option("regression", metadata.get("@targetlabel") == "true")
    return table


def parse_arff(text: str, context: ReadContext) -> Table:
    """Parse Weka's dense ARFF, with numeric, nominal and date attributes."""
    try:
        data, metadata = arff.loadarff(io.StringIO(text))
    except Exception as error:  # scipy raises many exception types for an invalid file
        raise context.create_error(
            f"cannot parse this ARFF file ({str(error) or type(error).__name__}). "
            "If it is sparse or has string attributes, export it as CSV."
        ) from error
    if "relational" in metadata.types():
        raise context.create_error("relational ARFF attributes are not supported. Use the data set's .ts file.")
    rows = [
        [re.sub(r"^\?$", "", value.decode()) if isinstance(value, bytes) else format_cell(value) for value in record]
        for record in data.tolist()
    ]
    context.unit = "row"
    return Table(metadata.names(), rows, list(range(1, len(rows) + 1)), context)


def parse_fasta(text: str, context: ReadContext) -> Table:
    """Return the columns id, sequence, one for each key=value field of the titles, and description for the rest."""
    fasta_io = import_optional("Bio.SeqIO.FastaIO", "fasta", package="biopython")
    records = []
    for title, sequence in fasta_io.SimpleFastaParser(io.StringIO(text)):
        record_id, description = (*title.split(maxsplit=1), "", "")[:2]
        fields = dict(_FASTA_FIELD_PATTERN.findall(description))
        description = _FASTA_FIELD_PATTERN.sub("", description).strip("[] ")
        records.append({"id": record_id, "description": description, **fields, "sequence": sequence})
    names = list(dict.fromkeys(name for record in records for name, value in record.items() if value))
    line_numbers = [number for number, line in enumerate(split_lines(text), 1) if line.startswith(">")]
    context.resolve_option("source", ("sequence",))
    return Table(names, [[record.get(name, "") for name in names] for record in records], line_numbers, context)


def parse_lexicon(text: str, context: ReadContext) -> Table:
    """Parse a word and its phones on each line. As in CMUdict, word(2) is a variant, and ;;; and # start comments."""
    table = Table(["word", "pronunciation"], [], [], context)
    for line_number, line in enumerate(split_lines(text), 1):
        if not line.strip() or line.startswith(";;;"):
            context.ignored["comment" if line.strip() else "blank"].append(line_number)
            continue
        word, *phones = line.split(" # ")[0].split() or [""]
        table.rows.append([re.sub(r"(?<=.)\(\d+\)$", "", word), " ".join(phones)])
        table.line_numbers.append(line_number)
    context.resolve_option("source", ("word",))
    context.resolve_option("target", "pronunciation")
    context.resolve_option("shape", Shape.N_TO_M)
    return table
