from dist_pg.cli import main

main()
