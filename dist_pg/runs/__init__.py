"""A run's home: its folder, its checkpoints and its record in MLflow."""
