# Single-step REML, on the records from before the validation generation.
model: ssgblup
geno: ../../results/layers/hens.bed
pheno: ../../results/layers/earlier.tsv
pedigree: ../../results/layers/hens.pedigree.tsv
animals: ../../results/layers/hens.animals.tsv
trait: eggs
fixed: group
population: line
by-population: true
out: ../../results/layers/single-step
