"""The `recurra` command. Each subcommand is the function of its name in the module of its name."""

import sys

import typer

from recurra._cli import bench, demo, inspect, quantize, run, train
from recurra._core import Error

app = typer.Typer(
    help="Train and run recurrent networks on a CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo.demo, run.run, train.train, inspect.inspect, bench.bench, quantize.quantize):
    app.command()(command)


def main() -> None:
    """Runs the command line, and reports what the user can mend without a traceback."""
    try:
        app(prog_name="recurra")
    except (Error, OSError) as error:
        sys.exit(f"error: {error}")
