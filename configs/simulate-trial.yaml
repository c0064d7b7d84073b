# The run that made the wheat in sample_data/: gpkit simulate --config configs/simulate-trial.yaml
design: trial
out: ../results/sample/wheat
