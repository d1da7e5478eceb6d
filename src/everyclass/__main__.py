from everyclass.cli import main

main()
