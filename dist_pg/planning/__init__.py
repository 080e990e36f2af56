"""From what the user typed to a checked config and task. Nothing is started or written."""
