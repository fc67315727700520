"""A seeded sweep of the solver over random robots. `make sweep` runs a thousand draws."""
