"""Config -> parts -> loop: the only wiring."""
