"""Loading and dumping recipe YAML. Each loaded key keeps its origin, so that an error can give the file and line."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, Self, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedBase, CommentedSeq
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.scalarbool import ScalarBoolean

from seqbench.errors import InputError, format_unknown_name

MAX_BYTES = 200_000
MAX_DEPTH = 20
MAX_VALUES = 100_000
"""The maximum number of values after YAML aliases are expanded."""

type KeyPath = tuple[str | int, ...]


class LocatedDict(dict[Any, Any]):
    """A dictionary that records each key's origin: "file:line", or the keyword of an override."""

    def __init__(self, values: Any = (), origins: Mapping[Any, str] | None = None) -> None:
        super().__init__(values)
        self.origins = dict(origins or {})

    def set_nested(self, key_path: Sequence[str], value: Any, origin: str) -> None:
        """Set the nested key `key_path`. Nested dictionaries are copied on write, because entries may share them."""
        key, *subkeys = key_path
        if subkeys:
            child = self.get(key)
            self[key] = LocatedDict(child, _get_origins(child)) if isinstance(child, dict) else LocatedDict()
            self[key].set_nested(subkeys, value, origin)
            self.origins.setdefault(key, origin)
        else:
            self[key], self.origins[key] = value, origin


class RecipeDocument:
    """An unvalidated recipe, as a tree of `LocatedDict`s under `root`.

    Args:
        content: The parsed YAML, or a dictionary of recipe keys.
        source: The document's name in error messages.
        directory: The base directory of relative paths.
    """

    def __init__(self, content: Any, source: str, directory: Path) -> None:
        self.source = source
        self.directory = directory
        self._value_count = 0
        if not isinstance(content, Mapping):
            raise InputError(f"{source}: a recipe must be a mapping, with keys such as 'tasks' and 'engines'.")
        self.root: LocatedDict = self._convert_node(content, depth=0)
        for kind in ("tasks", "engines"):
            if isinstance(entries := self.root.get(kind), list):
                for index, entry in enumerate(entries):
                    if isinstance(entry, str):
                        entries[index] = LocatedDict({"name": entry}, {"name": self._get_origin(content[kind], index)})

    @classmethod
    def load(cls, recipe: str | Path | Mapping[str, Any]) -> Self:
        """Load `recipe`: a YAML file, the name of a shipped recipe, or a mapping of recipe keys."""
        if isinstance(recipe, Mapping):
            return cls({"name": "comparison", **recipe}, "the recipe", Path.cwd())
        path = Path(recipe)
        if not path.is_file():
            if path.suffix or len(path.parts) > 1:
                raise InputError(f"{path}: no such recipe file.")
            if str(recipe) not in (shipped_recipes := find_shipped_recipes()):
                raise InputError(format_unknown_name("recipe", str(recipe), shipped_recipes))
            path = shipped_recipes[str(recipe)]
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} exceeds the recipe size limit of {MAX_BYTES:,} bytes.")
        try:
            text = path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"cannot read {path} as UTF-8 text: {error}. Save it as UTF-8.") from error
        document = cls(parse_yaml(text, str(path)), str(path), path.parent.resolve())
        document.root.setdefault("name", path.stem)
        return document

    def get_location(self, section: Any, key_path: KeyPath = ()) -> str:
        """Return the origin of the longest prefix of `key_path` that exists in `section`."""
        origin = next(iter(_get_origins(section).values()), self.source)
        for key in key_path:
            if isinstance(section, dict) and key in section:
                origin, section = _get_origins(section).get(key, origin), section[key]
            elif isinstance(section, list) and isinstance(key, int):
                section = section[key]
                origin = next(iter(_get_origins(section).values()), origin)
        return origin

    @contextmanager
    def locate_errors(self, section: Any, key: str, subject: str = "") -> Iterator[None]:
        """Prefix any InputError raised in the block with the origin of `section[key]`, then with `subject`."""
        try:
            yield
        except InputError as error:
            message = f"{subject}: {error}" if subject else str(error)
            raise InputError(f"{self.get_location(section, (key,))}: {message}") from error

    def validate_section[ModelT: BaseModel](
        self, model: type[ModelT], values: Any, section: Any, extra_keys: Sequence[str] = ()
    ) -> ModelT:
        """Validate `values`, and raise the first error as an InputError that gives its origin.

        Args:
            model: The pydantic model to instantiate.
            values: The values to validate.
            section: The part of this document that `values` came from.
            extra_keys: Further keys that `section` accepts, to suggest for a misspelt key.
        """
        try:
            return model.model_validate(values)
        except ValidationError as error:
            # A misspelt key causes both an unknown-key and a missing-key error. The first is more useful.
            details = min(error.errors(), key=lambda details: details["type"] == "missing")
            message = _format_validation_error(details, model, extra_keys)
            raise InputError(f"{self.get_location(section, details['loc'])}: {message}") from None

    def _convert_node(self, node: Any, depth: int) -> Any:
        """Convert ruamel.yaml's round-trip types to `LocatedDict`s, lists and built-in scalars."""
        self._value_count += 1
        if self._value_count > MAX_VALUES or depth > MAX_DEPTH:
            raise InputError(
                f"{self.source} expands to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels. Check its aliases."
            )
        if isinstance(node, Mapping):
            values = {key: self._convert_node(value, depth + 1) for key, value in node.items()}
            return LocatedDict(values, {key: self._get_origin(node, key) for key in node})
        if isinstance(node, list | tuple):
            return [self._convert_node(item, depth + 1) for item in node]
        if isinstance(node, bool | ScalarBoolean):
            return bool(node)
        return next((scalar_type(node) for scalar_type in (int, float, str) if isinstance(node, scalar_type)), node)

    def _get_origin(self, node: Any, key: Any) -> str:
        position = (node.lc.data or {}).get(key) if isinstance(node, CommentedBase) else None
        return f"{self.source}:{position[0] + 1}" if position else self.source


def find_shipped_recipes() -> dict[str, Path]:
    """Return the path of each recipe in the seqbench package, by name."""
    return {path.stem: path for path in sorted(Path(str(files("seqbench.recipes"))).glob("*.yaml"))}


def parse_yaml(text: str, source: str, *, round_trip: bool = True) -> Any:
    """Parse YAML, and raise a syntax error as an InputError.

    Args:
        text: The YAML text.
        source: Its name in error messages.
        round_trip: Return ruamel.yaml's types, which carry line numbers, instead of built-in types.
    """
    yaml = YAML(typ="rt" if round_trip else "safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        return yaml.load(text)
    except RecursionError, MaxDepthExceededError:
        raise InputError(f"{source} is nested more than {MAX_DEPTH} levels deep.") from None
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"{source}:{mark.line + 1}" if mark and round_trip else source
        problem = str(getattr(error, "problem", None) or error)
        hint = " Indent with spaces, not tabs." if "\\t" in problem else ""
        if "\xa0" in text:
            hint += " The text contains no-break spaces (U+00A0), as text copied from a web page may: replace them."
        raise InputError(f"{location}: invalid YAML: {problem}.{hint}") from None


def dump_yaml(values: Mapping[str, Any]) -> str:
    """Serialize `values` with one line per top-level key or list item. Deeper levels use flow style."""
    flow_yaml = YAML(typ="safe", pure=True)
    flow_yaml.default_flow_style, flow_yaml.sort_base_mapping_type_on_output = True, False  # type: ignore[assignment]
    flow_yaml.dump(dict(values), flow_text := io.StringIO())

    yaml = YAML()
    yaml.width = 10_000
    yaml.indent(sequence=4, offset=2)
    tree = yaml.load(flow_text.getvalue())
    for node in (tree, *(value for value in tree.values() if isinstance(value, CommentedSeq) and value)):
        node.fa.set_block_style()
    yaml.dump(tree, text := io.StringIO())
    return text.getvalue()


def _get_origins(node: Any) -> dict[Any, str]:
    return node.origins if isinstance(node, LocatedDict) else {}


def _format_validation_error(details: ErrorDetails, model: type[BaseModel], extra_keys: Sequence[str]) -> str:
    """Recipe keys are not back-quoted, or the command line would convert one such as `engines` to a flag."""
    keys, fields = [], model.model_fields
    for key in details["loc"]:  # besides field names, the location holds list indices and union branches
        if isinstance(key, str) and key in fields:
            keys.append(key)
            fields = _get_nested_fields(fields[key].annotation)
    dotted_key = ".".join(keys)
    if details["type"] in ("extra_forbidden", "invalid_key"):
        return format_unknown_name("key", details["loc"][-1], [*fields, *(() if keys else extra_keys)])
    if details["type"] == "missing":
        return f"the required key {dotted_key!r} is missing."
    if details["type"] == "literal_error":
        choices = details["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return format_unknown_name(dotted_key, details["input"], choices)
    message = details["msg"].removeprefix("Value error, ").rstrip(".")
    message = message[0].lower() + message[1:]
    if details["type"] != "value_error":
        message += f", not {repr(details['input'])[:80]}"
    return f"{dotted_key}: {message}." if dotted_key else f"{message}."


def _get_nested_fields(annotation: Any) -> dict[str, Any]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return dict(annotation.model_fields)
    return {name: field for argument in get_args(annotation) for name, field in _get_nested_fields(argument).items()}
