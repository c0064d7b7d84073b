pheno: ../../results/qtlmas/animals.pheno.tsv
trait: weight
time: day
at: 600
out: ../../results/qtlmas/day600
