from podcourier.cli.main import main

main()
