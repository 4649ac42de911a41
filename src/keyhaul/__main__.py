from keyhaul.cli import main

main()
