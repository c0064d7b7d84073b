# gpkit build-grm --config configs/build-grm.yaml
geno: ../sample_data/hens.bed
animals: ../sample_data/hens.animals.tsv
population: line
format: [gcta, npy]
out: ../results/g
