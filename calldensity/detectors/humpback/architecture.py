"""The size of the network."""

from dataclasses import dataclass

from calldensity.choices import NETWORKS


@dataclass(frozen=True)
class Network:
    """A ResNet of bottleneck blocks with a stride-1 stem. The defaults are the paper's ResNet-50.

    Attributes
    ----------
    width
        The channels of the stem, and inside the first group's blocks. Each later group doubles them.
    blocks
        The number of blocks in each group.
    """

    width: int = 64
    blocks: tuple[int, ...] = (3, 4, 6, 3)

    def __post_init__(self) -> None:
        if self.width not in range(2, 129):
            raise ValueError(f"width must be a whole number from 2 to 128, not {self.width!r}.")
        if not (1 <= len(self.blocks) <= 5 and all(count in range(1, 37) for count in self.blocks)):
            raise ValueError(f"blocks must be one to five counts, each 1 to 36, not {self.blocks!r}.")
        object.__setattr__(self, "width", int(self.width))
        object.__setattr__(self, "blocks", tuple(map(int, self.blocks)))


PRESETS = {name: Network(**size) for name, size in NETWORKS.items()}
