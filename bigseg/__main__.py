from bigseg.cli.main import main

main()
