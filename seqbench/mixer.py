"""The mixer contract, and the causal stack of blocks that turns one token-mixing layer into an engine."""

import inspect
from collections.abc import Iterable, Mapping
from itertools import cycle, islice
from typing import Any, ClassVar, NamedTuple, Self

import torch
from pydantic import ValidationError, model_validator
from torch import Tensor, nn

from seqbench.engine import Encoded, Seq2Seq, Setup, State
from seqbench.errors import InputError, format_unknown_name
from seqbench.layers import Block, BlockOptions, PositionKind, Positions, align_left, align_right
from seqbench.options import Options

_DECLARATIONS = ("name", "year", "place", "idea", "paper", "shapes", "lr")
"""The class attributes that an engine copies from its mixer."""


class Mixer(nn.Module):
    """One causal token-mixing layer. When the `seqbench_engines` hook returns it, it becomes a whole engine.

    Implement one of two methods, for `x` and `y` [B, T, D]:

    - `forward(x) -> y`. Every call gets a sequence from its first position, so generation recomputes it at each step.
    - `forward(x, mask, state) -> (y, state)`. `state` is None at first, and then the result of the previous call.
      Rows are left-padded; padding is zero in `x` and False in `mask` [B, T].

    If it also defines `compute_reference_output(x) -> y`, `seqbench check` compares `forward` with that.

    Args:
        config: An instance of the class's `Config`.
        setup: The width, task shape, maximum length and dropout rate to build for.
    """

    name: ClassVar[str]
    year: ClassVar[int]
    place: ClassVar[int] = 0
    idea: ClassVar[str]
    paper: ClassVar[str] = ""
    shapes = Seq2Seq.shapes
    lr: ClassVar[float] = Seq2Seq.lr
    Config: ClassVar[type[Options]] = Options
    """A field with the name of a stack option, such as `positions`, overrides that option's default."""
    zeroed_padding: ClassVar[bool] = True
    """False skips zeroing the padding in `x`, for a mixer that applies `mask` itself."""

    def __init__(self, config: Any, setup: Setup) -> None:
        super().__init__()
        self.config = config
        self.setup = setup

    def auxiliary_loss(self) -> Tensor | None:
        """Return a term to add to the loss of the latest training pass."""
        return None


class StackOptions(BlockOptions):
    positions: PositionKind = "sinusoidal"


class StackState(NamedTuple):
    mixer_states: list[State]
    length: int  # positions processed so far, padding included
    padding_lengths: Tensor  # [B]: each row's left padding


class CausalStack(Seq2Seq):
    """One stack of causal blocks that processes the source and then the target.

    The source is left-padded, so that no padding separates it from the target.
    """

    objective = "next-token"

    def __init__(self, config: StackOptions, setup: Setup, mixers: Iterable[nn.Module]) -> None:
        super().__init__(config, setup)
        self.positions = Positions(config.positions, setup.width, setup.max_length)
        self.blocks = nn.ModuleList(Block(mixer, config, setup) for mixer in mixers)

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        x, state = self._run_blocks(align_right(source, mask), mask.flip(1), None)
        return Encoded(features=align_left(x, mask), summary=x[:, -1], state=state)

    def decode(self, target: Tensor, state: StackState | None) -> tuple[Tensor, StackState]:
        return self._run_blocks(target, _create_full_mask(target), state)

    def forward(self, source: Tensor, mask: Tensor, target: Tensor) -> Tensor:
        sequence = torch.cat([align_right(source, mask), target], 1)
        x, _ = self._run_blocks(sequence, torch.cat([mask.flip(1), _create_full_mask(target)], 1), None)
        return x[:, source.shape[1] :]

    def _run_blocks(self, x: Tensor, mask: Tensor, state: StackState | None) -> tuple[Tensor, StackState]:
        state = state or StackState([None] * len(self.blocks), 0, (~mask).sum(1))
        x = self.positions(x, state.length, state.padding_lengths)
        next_states = []
        for block, mixer_state in zip(self.blocks, state.mixer_states, strict=True):
            x, next_state = block(x, mask, mixer_state)
            next_states.append(next_state)
        return x, StackState(next_states, state.length + x.shape[1], state.padding_lengths)


class MixerOptions(StackOptions):
    """The stack's options. Each engine's subclass adds the options of its primary mixer."""

    mixers: list[str | dict[str, Any]] = []
    """A hybrid: the layers cycle through these mixers. Each is a name, or `{name: ..., option: ...}`."""

    primary_mixer: ClassVar[type[Mixer]]
    available_mixers: ClassVar[Mapping[str, type[Mixer]]]

    def resolve_mixers(self) -> list[tuple[type[Mixer], Options]]:
        """Return the class and options of each mixer that the layers cycle through."""
        return [self._resolve_entry(entry) for entry in self.mixers or [self.primary_mixer.name]]

    def _resolve_entry(self, entry: str | dict[str, Any]) -> tuple[type[Mixer], Options]:
        overrides = {"name": entry} if isinstance(entry, str) else dict(entry)
        name = str(overrides.pop("name", ""))
        mixer_classes = {**self.available_mixers, self.primary_mixer.name: self.primary_mixer}
        if name not in mixer_classes:
            raise ValueError(format_unknown_name("mixer", name, mixer_classes))
        mixer_class = mixer_classes[name]
        field_names = mixer_class.Config.model_fields.keys()
        valid_keys = field_names - StackOptions.model_fields.keys()
        if unknown_keys := overrides.keys() - valid_keys:
            raise ValueError(f"mixer {name!r}: {format_unknown_name('option', min(unknown_keys, key=str), valid_keys)}")
        inherited_keys = field_names if mixer_class is self.primary_mixer else field_names - valid_keys
        values = {key: getattr(self, key) for key in inherited_keys} | overrides
        try:
            return mixer_class, mixer_class.Config.model_validate(values)
        except ValidationError as validation_error:
            error = validation_error.errors()[0]
            raise ValueError(f"mixer {name!r}: {'.'.join(map(str, error['loc']))}: {error['msg']}") from None

    @model_validator(mode="before")
    @classmethod
    def _set_default_layer_count(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(values.get("mixers"), list):
            return {"layers": max(cls.model_fields["layers"].default, len(values["mixers"]))} | values
        return values

    @model_validator(mode="after")
    def _reject_unused_options(self) -> Self:
        if len(self.mixers) > self.layers:
            raise ValueError(f"{len(self.mixers)} mixers need as many layers, but `layers` is {self.layers}")
        mixer_classes = {mixer_class for mixer_class, _ in self.resolve_mixers()}
        overrides = self.model_dump(exclude_defaults=True)
        supports_rotary = any("positions" in mixer_class.Config.model_fields for mixer_class in mixer_classes)
        if overrides.get("positions") == "rotary" and not supports_rotary:
            raise ValueError(
                "rotary embeddings are applied inside attention, and no mixer here applies them. "
                "Use `positions: sinusoidal`"
            )
        primary_keys = overrides.keys() - MixerOptions.model_fields.keys()
        if primary_keys and self.primary_mixer not in mixer_classes:
            key = min(primary_keys)
            raise ValueError(
                f"`{key}` is an option of the mixer {self.primary_mixer.name!r}, which is not in `mixers`. "
                f"Set it on a listed mixer: mixers: [{{name: ..., {key}: ...}}]"
            )
        return self


class MixerStack(CausalStack):
    """The engine of a `Mixer`. Its `Config` combines the mixer's options and the stack's.

    To name an engine differently from its mixer, subclass this and set `mixer`.
    """

    mixer: ClassVar[type[Mixer]]
    available_mixers: ClassVar[Mapping[str, type[Mixer]]] = {}
    """The mixers that a hybrid may name. The registry sets this."""

    def __init_subclass__(cls) -> None:
        _is_stateful(cls.mixer)  # validates the signature of `forward`
        stack_options = cls.Config if issubclass(cls.Config, MixerOptions) else MixerOptions
        bases = (stack_options,) if issubclass(stack_options, cls.mixer.Config) else (cls.mixer.Config, stack_options)
        options_class: Any = type(f"{cls.mixer.__name__}StackOptions", bases, {"__module__": __name__})
        options_class.primary_mixer, options_class.available_mixers = cls.mixer, cls.available_mixers
        cls.Config = options_class

    def __init__(self, config: MixerOptions, setup: Setup) -> None:
        layer_specs = islice(cycle(config.resolve_mixers()), config.layers)
        mixers = [mixer_class(options, setup) for mixer_class, options in layer_specs]
        adapters = [
            StatefulMixerAdapter(mixer) if _is_stateful(type(mixer)) else StatelessMixerAdapter(mixer)
            for mixer in mixers
        ]
        super().__init__(config, setup, adapters)
        self._mixers = mixers

    def auxiliary_loss(self) -> Tensor | None:
        losses = [loss for mixer in self._mixers if (loss := mixer.auxiliary_loss()) is not None]
        return torch.stack(losses).sum() if losses else None


class StatefulMixerAdapter(nn.Module):
    """Runs a mixer that implements `forward(x, mask, state)`."""

    def __init__(self, layer: Mixer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, mask: Tensor, state: State) -> tuple[Tensor, State]:
        result = self.layer(x * mask[:, :, None] if self.layer.zeroed_padding else x, mask, state)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise TypeError(f"{type(self.layer).__name__}.forward(x, mask, state) must return the pair (y, state)")
        return _validate_output_shape(x, result[0], self.layer), result[1]


class StatelessMixerAdapter(nn.Module):
    """Runs a mixer that implements only `forward(x)`. The state holds all previous inputs.

    The mixer receives right-padded rows, where padding cannot affect a causal layer.
    """

    def __init__(self, layer: Mixer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, x: Tensor, mask: Tensor, state: tuple[Tensor, Tensor] | None) -> tuple[Tensor, State]:
        new_length, x = x.shape[1], x * mask[:, :, None]
        if state is not None:
            x, mask = torch.cat([state[0], x], 1), torch.cat([state[1], mask], 1)
        y = _validate_output_shape(x, self.layer(align_left(x, mask)), self.layer)
        return align_right(y, mask)[:, -new_length:], (x, mask)


def create_mixer_engine(
    plugin_class: type[Mixer] | type[MixerStack], available_mixers: Mapping[str, type[Mixer]]
) -> type[MixerStack]:
    """Return the engine class for `plugin_class`, whose hybrids may name any of `available_mixers`."""
    attributes: dict[str, Any] = {"available_mixers": available_mixers, "__module__": __name__}
    if issubclass(plugin_class, MixerStack):
        return type(plugin_class.__name__, (plugin_class,), attributes)
    declarations = {key: getattr(plugin_class, key) for key in _DECLARATIONS if hasattr(plugin_class, key)}
    return type(plugin_class.__name__, (MixerStack,), declarations | attributes | {"mixer": plugin_class})


def get_source_classes(engine_class: type[Seq2Seq], config: Options) -> list[type]:
    """Return the classes that implement `engine_class` under `config`, without the dynamically created subclasses."""
    if not isinstance(config, MixerOptions):
        return [engine_class]
    stack_class = next(base for base in engine_class.__mro__ if base is MixerStack or base.__module__ != __name__)
    return [stack_class, config.primary_mixer, *(mixer_class for mixer_class, _ in config.resolve_mixers())]


def _is_stateful(mixer_class: type[Mixer]) -> bool:
    """Return whether `forward` takes `(x, mask, state)`. Raise InputError if it takes neither that nor `(x)`."""

    def accepts_arguments(count: int) -> bool:
        try:
            inspect.signature(mixer_class.forward).bind(mixer_class, *range(count))
        except TypeError:
            return False
        return mixer_class.forward is not nn.Module.forward

    if not (accepts_arguments(3) or accepts_arguments(1)):
        raise InputError(f"{mixer_class.__name__} must define forward(self, x) or forward(self, x, mask, state).")
    return accepts_arguments(3)


def _validate_output_shape(x: Tensor, y: Any, mixer: Mixer) -> Tensor:
    """Return `y` if it has the shape of `x`. The residual connection would silently broadcast some wrong shapes."""
    if not isinstance(y, Tensor) or y.shape != x.shape:
        actual = list(y.shape) if isinstance(y, Tensor) else f"a {type(y).__name__}"
        raise TypeError(
            f"{type(mixer).__name__}.forward must return y with the shape of x, {list(x.shape)}, not {actual}"
        )
    return y


def _create_full_mask(x: Tensor) -> Tensor:
    return x.new_ones(x.shape[:2], dtype=torch.bool)
