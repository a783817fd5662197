"""The betahat command. Each subcommand imports the library only when it runs, and only the parts that it needs."""

import click

import betahat
from betahat.cli.compare import compare
from betahat.cli.console import Program
from betahat.cli.demo import demo
from betahat.cli.evaluate import evaluate
from betahat.cli.export import export
from betahat.cli.fit import fit
from betahat.cli.predict import predict
from betahat.cli.roll import roll
from betahat.cli.select import select


@click.group(
    cls=Program,
    commands=[fit, predict, evaluate, export, compare, select, roll, demo],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(betahat.__version__, prog_name="betahat")
def main() -> None:
    """Least-squares regression on files of any size.

    Results go to standard output, and notes and progress to standard error. To see it work, run `betahat demo`.
    """
