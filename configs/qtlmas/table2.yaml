# The polygenic part is pooled with the error. studies/qtlmas.py gives --model and --out.
geno: ../../results/qtlmas/animals.bed
pheno: ../../results/qtlmas/day600.pheno.tsv
animals: ../../results/qtlmas/animals.animals.tsv
trait: weight
truth: true_weight
