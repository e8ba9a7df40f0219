"""The `actiscope` command."""
