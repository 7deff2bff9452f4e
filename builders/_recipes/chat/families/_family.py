"""What the recipe needs to know about how one family of models takes pictures."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.chat.conversation import Unusable

_MOST_ASPECT = 200  # Qwen2-VL's own limit. Beyond it, a resized or padded picture would also take much memory.


class Grid(NamedTuple):
    """How a processor lays out one picture. Each is a number, or an array of them for many pictures.

    rows, columns: its tiles, or its tokens.
    height, width: the size to which the processor first resizes it.
    """

    rows: Any
    columns: Any
    height: Any
    width: Any


def check_aspect(height: int, width: int) -> None:
    if max(height, width) > _MOST_ASPECT * min(height, width):
        raise Unusable(f"conversations with a picture over {_MOST_ASPECT} times as long as it is wide")


@dataclass(frozen=True)
class Family:
    """A subclass adds the numbers that it takes from a processor. `finish` receives them as its settings.

    A picture is stored as *pieces*, each of which is encoded alone. Most families have one piece for a picture.

    processors: the names of the classes of its processors.
    pixels_as: the module of `readers/_finishes/chat` that makes the model's keys of the pieces. With "llava", all
        pieces have `piece_size`, and the model gets them as one list.
    packs_by_mask: on a GPU, packs get an attention mask, since the model would hand FlashAttention's lengths to its
        vision tower too.
    placeholder: the token that a template writes for a picture, and whose places the model fills.
    resample: the name of the processor's filter.
    normalize: the means and the deviations of R, G and B.
    piece_size: the largest height and width of a piece.
    """

    processors: ClassVar[tuple[str, ...]]
    pixels_as: ClassVar[str]
    packs_by_mask: ClassVar[bool] = False

    placeholder: str
    resample: str
    normalize: list[list[float]]
    piece_size: list[int]

    @classmethod
    def numbers_of(cls, processor: Any, longest_edge: int | None) -> dict[str, Any]:
        """`piece_size` and the subclass's own fields. Raises a ValueError that names what it cannot follow."""
        raise NotImplementedError

    def grid(self, height: int, width: int) -> Grid:
        raise NotImplementedError

    def pieces(self, image: Any, grid: Grid) -> list[Array]:
        """Each uint8 [height, width, 3], from a Pillow image."""
        raise NotImplementedError

    def piece_count(self, grid: Grid) -> Any:
        """This and `placeholder_count` also get a grid of arrays."""
        return 1

    def placeholder_count(self, grid: Grid) -> Any:
        return grid.rows * grid.columns

    def text(self, grid: Grid) -> str:
        """What the processor puts in the place of a template's placeholder."""
        return self.placeholder * int(self.placeholder_count(grid))
