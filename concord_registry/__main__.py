from concord_registry.cli import main

main()
