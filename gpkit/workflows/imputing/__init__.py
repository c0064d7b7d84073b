"""The command impute, and the programs that it runs."""
