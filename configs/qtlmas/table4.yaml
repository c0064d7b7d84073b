# With the growth curves' error variances as known. studies/qtlmas.py gives --model and --out.
geno: ../../results/qtlmas/animals.bed
pheno: ../../results/qtlmas/day600.pheno.tsv
animals: ../../results/qtlmas/animals.animals.tsv
trait: weight
truth: true_weight
error-variance: error_variance
