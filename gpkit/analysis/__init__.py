"""Work on top of fits, and simulation: data in, results out."""
