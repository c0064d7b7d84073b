# gpkit predict --config configs/predict.yaml, after configs/fit.yaml
model: ../results/hens.model
geno: ../sample_data/hens.candidates.bed
animals: ../sample_data/hens.animals.tsv
out: ../results/chicks
