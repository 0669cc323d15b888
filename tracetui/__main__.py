from tracetui.cli.app import main

main()
