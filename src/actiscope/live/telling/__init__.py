"""A live run as a recording's parts, for a file or an attached viewer."""
