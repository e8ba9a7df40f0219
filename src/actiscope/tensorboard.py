"""Activations, weights and metrics for TensorBoard. A writer is torch's SummaryWriter, or alike."""

from actiscope.outputs.activations import ActivationsLogger, log_weights
from actiscope.outputs.metrics import MetricsWriter, log_metrics_dict

__all__ = ["ActivationsLogger", "MetricsWriter", "log_metrics_dict", "log_weights"]
