"""The Python process that dist_pg runs in: signals, variables, children and imported code."""
