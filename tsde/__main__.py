from tsde.cli.main import main

main(prog_name="tsde")
