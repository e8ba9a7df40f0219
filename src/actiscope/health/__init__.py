"""History and findings, from statistics alone."""
