"""Environment + snapshot -> batch."""
