"""What a viewer needs from anything that has a graph to show beside the tensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from actiscope.core.view import Pane


class Scene(NamedTuple):
    panes: tuple[Pane, ...]
    active: int


class Guide(Protocol):
    """For the viewer's thread. What it returns is the same object for as long as it is right."""

    @property
    def scene(self) -> Scene | None:
        """The panes that go with its present step, if it chooses them."""

    def parts(self) -> Mapping[str, object]:
        """The Parts of js/src/graph/protocol.ts."""

    def obey(self, request: Mapping[str, Any]) -> None:
        """A Command of the same."""

    def press(self, key: str) -> bool:
        """Returns whether the key was for it."""

    def click(self, pane: Pane, element: tuple[int, ...]) -> bool:
        """Returns whether the click was for it."""
