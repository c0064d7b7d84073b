geno: ../sample_data/hens.bed
pheno: ../sample_data/hens.pheno.tsv
trait: eggs
out: ../results/cluster
cluster:
  system: slurm
  workers: 4
  cores: 8
  memory: 16G
  walltime: "04:00:00"
  # queue: compute
  # account: breeding
  # interface: ib0
