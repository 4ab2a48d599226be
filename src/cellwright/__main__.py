from cellwright.cli.main import main

main()
