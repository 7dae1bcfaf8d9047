"""How a user's files become a network's input and labels. The first `fit` learns it, and level 1 records it."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias

import msgspec

from timlet.settings import Count, Settings

if TYPE_CHECKING:
    from numpy.typing import NDArray

Resize: TypeAlias = Literal["stretch", "crop", "pad"]


class Column(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A column of the training table. Text has one input for each category; `fill` stands for a missing number."""

    name: str
    role: Literal["input", "label", "unused"] = "input"
    fill: Annotated[float, msgspec.Meta(ge=-3.5e38, le=3.5e38)] | None = None
    categories: tuple[str, ...] | None = None


class ImageForm(Settings):
    """What every picture is brought to."""

    height: Count
    width: Count
    mode: Literal["L", "LA", "RGB", "RGBA"]
    resize: Resize = "stretch"


class HeldOut(Settings):
    """Which of a source's `samples` were kept for validation. The digest tells whether data is that source again."""

    samples: int
    count: int
    seed: int
    digest: str


class Encoding(Settings):
    """The key `encoding` of [network].

    `label_values` has the user's own label for each class number. Samples whose stored shape is `channels_first` are
    transposed. `label_order` has the label columns in the outputs' order, where that is not the table's.
    """

    columns: tuple[Column, ...] | None = None
    image: ImageForm | None = None
    channels_first: tuple[Count, ...] | None = None
    label_values: tuple[str, ...] | None = None
    held_out: HeldOut | None = None
    label_order: tuple[str, ...] | None = None

    def table(self) -> dict[str, Any]:
        """As a list, the columns get a line each in level 1."""
        return {key: list(value) if key == "columns" else value for key, value in super().table().items()}

    def of_input(self) -> Self:
        """What a network inherits that goes on to learn from other data."""
        return replace(self, label_values=None, held_out=None)

    @property
    def label_columns(self) -> tuple[str, ...]:
        """In the order of the outputs."""
        return self.label_order or tuple(column.name for column in self.columns or () if column.role == "label")


class Encodable(ABC):
    """Samples that are not yet numbers in an input's shape, such as a table's rows or image files."""

    origin: str  # the file or the folder, for messages
    are_pixels: ClassVar[bool] = False  # they come from image files: channels last, and from 0 to 255

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a sample is, for a message."""

    @abstractmethod
    def input_shape(self) -> tuple[int, ...]:
        """The input that these samples need, if they fix it."""

    @abstractmethod
    def learn(self, known: Encoding, input_shape: tuple[int, ...], rows: "NDArray[Any] | None" = None) -> Encoding:
        """`known`, with what it leaves open learned from these `rows`, by default all."""

    @abstractmethod
    def encoded(self, encoding: Encoding, input_shape: tuple[int, ...]) -> Any:
        """An array or `Rows`, exactly as `encoding` says."""
