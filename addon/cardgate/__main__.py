from cardgate.cli import main

main(prog_name="cardgate")
