"""The general model on a pedigree, through the mixed model equations."""
