"""The public objects. They wire a source to hosts and do nothing else."""
