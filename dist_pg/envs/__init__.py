"""Building environments, and stepping many at once."""
