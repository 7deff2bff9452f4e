"""Stage 2, plan: which inputs are new, how they are cut into units, and the state that lets a build resume."""
