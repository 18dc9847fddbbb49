from uncut.cli import main

main()
