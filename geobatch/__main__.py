from geobatch.cli import main

main()
