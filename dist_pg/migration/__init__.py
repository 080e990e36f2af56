"""From what an earlier release stored to today's form. No other package knows of the past."""
