"""What a pane can go back to."""
