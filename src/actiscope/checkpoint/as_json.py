"""A report as strict JSON: what is not finite is None."""

import math
from dataclasses import fields
from typing import Any

from actiscope.checkpoint.changes import Changes
from actiscope.checkpoint.dossier import Dossier
from actiscope.checkpoint.model import Model


def report_json(dossier: Dossier) -> dict[str, Any]:
    main, *others = dossier.models
    return {
        "file": dossier.path and str(dossier.path),
        "format": dossier.format,
        **_model(dossier, main),
        "metadata": dossier.metadata,
        "findings": [_record(each) for each in dossier.findings],
        "others": [_model(dossier, each) for each in others],
    }


def changes_json(changes: Changes) -> dict[str, Any]:
    return _record(changes)


def _model(dossier: Dossier, model: Model) -> dict[str, Any]:
    return {
        "model": model.name,
        "role": model.role,
        "parameters": model.parameters,
        "buffers": model.buffers,
        "bytes_by_dtype": model.bytes_by_dtype,
        "architecture": _record(model.architecture),
        "tensors": [_record(each) for each in dossier.weights[model].values()],
    }


def _record(record: Any) -> dict[str, Any]:
    return {each.name: strict(getattr(record, each.name)) for each in fields(record)}


def strict(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: strict(each) for key, each in value.items()}
    if isinstance(value, tuple | list):
        return [each if type(each) is int else strict(each) for each in value]
    return value
