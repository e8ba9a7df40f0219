"""The renderer process: values in, pictures out. It never imports torch."""
