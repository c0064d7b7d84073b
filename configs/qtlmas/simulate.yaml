design: qtlmas
out: ../../results/qtlmas/animals
