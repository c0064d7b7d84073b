# gpkit fit --config configs/fit.yaml
# Keys are the long flags, and paths start at this file.
geno: ../sample_data/hens.bed
pheno: ../sample_data/hens.pheno.tsv
trait: [eggs, egg_weight]
fixed: hatch
population: line
truth: [true_eggs, true_egg_weight]
out: ../results/hens
