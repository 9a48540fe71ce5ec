from shapestream_cli.main import main

main()
