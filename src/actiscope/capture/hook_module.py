"""A module that only passes its input on, and is tapped under a name of its own."""

from torch import Tensor, nn

from actiscope.core.source import Preset


class HookModule(nn.Module):
    def __init__(self, name: str, gamma: float, sample_rate: int | None) -> None:
        super().__init__()
        self.name, self.gamma, self.sample_rate = name, gamma, sample_rate

    def forward(self, x: Tensor) -> Tensor:
        return x

    def preset(self) -> Preset:
        return Preset(self.gamma, self.sample_rate)
