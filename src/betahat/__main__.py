from betahat.cli import main

main(prog_name="betahat")
