"""What a checkpoint says besides its tensors, as plain JSON of a bounded size."""

import math
import re
from collections.abc import Iterator
from typing import Any

from actiscope.checkpoint.sections import is_optimizer
from actiscope.checkpoint.stored import Stored
from actiscope.checkpoint.tree import Thing

_MOST_ITEMS, _MOST_LEVELS, _LONGEST_TEXT, _MOST_CHARACTERS = 200, 8, 4000, 2 * 10**6
_SMALL_TENSOR = 16
_FACTS = {
    "epoch": re.compile(r"(current_|start_|cur_|last_)?epochs?(_num|_idx)?"),
    "step": re.compile(
        r"(global_|num_|n_|total_|train_)?(steps?|iters?|iterations?|updates)(_num)?"
    ),
    "best": re.compile(r"best_?\w*|\w+_best"),
}
# By what is in a group of its parameters. The first that fits is taken.
_OPTIMIZERS = {
    "Adam or AdamW": {"betas", "amsgrad"},
    "SGD": {"momentum", "nesterov"},
    "RMSprop": {"alpha", "centered"},
    "Adagrad": {"lr_decay"},
    "Adadelta": {"rho"},
    "L-BFGS": {"history_size"},
    "Adam-like": {"betas"},
}


def plain(tree: Any) -> dict[str, Any]:
    found = _Trimmer().trimmed(tree, 0)
    return found if isinstance(found, dict) else {} if found is None else {"value": found}


class _Trimmer:
    def __init__(self) -> None:
        self._room = _MOST_CHARACTERS

    def trimmed(self, node: Any, level: int) -> Any:
        self._room -= 10
        if isinstance(node, Stored):
            if not 0 < node.explicit == node.size <= _SMALL_TENSOR:
                return f"<{node.dtype} tensor of shape {list(node.shape)}>"
            values = node.whole()
            return self.trimmed(
                values.astype(float).tolist() if values.dtype.kind == "V" else values.tolist(),
                level,
            )
        if isinstance(node, dict | list):
            if node and (level >= _MOST_LEVELS or self._room < 0):
                return f"<{len(node):,} items>"
            return self._dict(node, level) if isinstance(node, dict) else self._list(node, level)
        if isinstance(node, float):
            return node if math.isfinite(node) else None
        if isinstance(node, int):
            return node if node.bit_length() < 200 else "<a very large integer>"
        return None if node is None else self._text(str(node))

    def _text(self, text: str) -> str:
        most = _LONGEST_TEXT if self._room > 0 else 100
        self._room -= min(len(text), most)
        return text if len(text) <= most else f"{text[:most]}… ({len(text):,} characters)"

    def _list(self, node: list[Any], level: int) -> list[Any]:
        more = [f"<{len(node) - _MOST_ITEMS:,} more>"] * (len(node) > _MOST_ITEMS)
        return [*(self.trimmed(each, level + 1) for each in node[:_MOST_ITEMS]), *more]

    def _dict(self, node: dict[str, Any], level: int) -> dict[str, Any]:
        if is_optimizer(node):
            node = _optimizer(node)
        found: dict[str, Any] = {"class": node.name} if isinstance(node, Thing) else {}
        for number, (key, each) in enumerate(node.items()):
            if number == _MOST_ITEMS:
                return found | {"…": f"<{len(node) - number:,} more>"}
            found[self._text(str(key))] = self.trimmed(each, level + 1)
        return found


def _optimizer(node: dict[str, Any]) -> dict[str, Any]:
    groups = node["param_groups"] if isinstance(node["param_groups"], list) else []
    groups = [each for each in groups if isinstance(each, dict)]
    states = node["state"].values() if isinstance(node["state"], dict) else ()
    state = next((each for each in states if isinstance(each, dict)), {})
    settings = set(groups[0]) if groups else set()
    kind = next((name for name, needs in _OPTIMIZERS.items() if needs <= settings), "unknown")
    counted = [
        {k: len(v) if isinstance(v, list) and k.startswith("param") else v for k, v in each.items()}
        for each in groups
    ]
    return {
        "optimizer": node.name if isinstance(node, Thing) else kind,
        **({"step": state["step"]} if "step" in state else {}),
        "state": list(state),
        "param_groups": counted,
    }


def highlights(metadata: dict[str, Any]) -> dict[str, str]:
    """How far training had come, from the outermost place that says."""
    found: dict[str, str] = {}
    for node in _outermost_first(metadata):
        groups = node.get("param_groups")
        if "optimizer" in node and isinstance(groups, list):
            rates = (
                _short(each["lr"]) for each in groups if isinstance(each, dict) and "lr" in each
            )
            listed = ", ".join(list(dict.fromkeys(rates))[:4])
            found.setdefault("optimizer", f"{node['optimizer']}" + f", lr {listed}" * bool(listed))
        elif "last_epoch" in node and {"base_lrs", "_last_lr"} & node.keys():
            rates_now = f", lr {_short(node['_last_lr'])}" if "_last_lr" in node else ""
            found.setdefault("scheduler", f"at step {_short(node['last_epoch'])}{rates_now}")
        elif node.get("best_model_score") is not None:  # Lightning's
            score = _short(node["best_model_score"])
            found.setdefault("best", f"{score} ({node.get('monitor')})")
    # Only near the top: a config's "epochs" is how many were planned.
    for top in (metadata, *(metadata.get(key) for key in ("meta", "safetensors", "train_state"))):
        for key, value in top.items() if isinstance(top, dict) else ():
            for fact, pattern in _FACTS.items():
                if pattern.fullmatch(key[:100].lower()) and isinstance(value, int | float | str):
                    named = f" ({key})" if fact == "best" and key != fact else ""
                    found.setdefault(fact, _short(value) + named)
    return {key: found[key] for key in (*_FACTS, "optimizer", "scheduler") if key in found}


def _outermost_first(metadata: dict[str, Any]) -> Iterator[dict[str, Any]]:
    level: list[Any] = [metadata]
    while level:
        yield from (each for each in level if isinstance(each, dict))
        parts = (each.values() if isinstance(each, dict) else each for each in level)
        level = [each for part in parts for each in part if isinstance(each, dict | list)]


def _short(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(list(dict.fromkeys(map(_short, value)))[:4])
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if isinstance(value, int) else str(value)[:80]
