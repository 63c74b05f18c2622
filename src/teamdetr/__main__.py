from teamdetr.cli import main

main()
