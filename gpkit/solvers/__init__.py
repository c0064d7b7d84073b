"""The REML likelihood in several forms, one optimiser, and the choice between them."""
