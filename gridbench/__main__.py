from gridbench.cli.main import main

main()
