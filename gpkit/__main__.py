from gpkit.cli import main

main()
