# With effects of the sire, the dam and their cross. studies/qtlmas.py gives --model and --out.
geno: ../../results/qtlmas/animals.bed
pheno: ../../results/qtlmas/day600.pheno.tsv
animals: ../../results/qtlmas/animals.animals.tsv
trait: weight
truth: true_weight
pedigree: ../../results/qtlmas/animals.pedigree.tsv
polygenic: family
