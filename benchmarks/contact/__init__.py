"""Contact against its targets, beside MuJoCo and PyElastica: `python -m benchmarks.contact`.

Each scene's file has a function `scene()` that gives our `Scene`, and the peers' nearest model.
The peers' interpreter imports these files too, so they import JAX and soromox inside functions.
"""
