# The size of Huang et al. 2014: 3,750 genotyped hens, and 80,000 with records.
design: layers
ungenotyped: 76250
out: ../../results/layers/hens
