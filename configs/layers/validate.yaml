# Seven models by seven training sets. Only mtgblup fits the stored variances; the others estimate their own.
model: [gblup, rrpca, rbf, rbf-pca, poly, poly-pca, mtgblup]
geno: ../../results/layers/hens.bed
pheno: ../../results/layers/genotyped.tsv
trait: eggs
fixed: hatch
population: line
truth: true_eggs
variances: ../../results/layers/single-step.variances.tsv
holdout: generation=5
training: combinations
out: ../../results/layers/study
