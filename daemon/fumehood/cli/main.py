"""The commands. Each imports what it needs when it runs, so that the quick ones stay quick."""

import io
import os
import sys
from typing import Annotated

import typer

from fumehood import __version__
from fumehood.cli import benchmarks, complete, devices, evaluate, inspect, operate, vet
from fumehood.cli.options import BAD_INPUT, HOST_FAULT
from fumehood.errors import HarnessError, InputError
from fumehood.text import printable

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

app.command()(benchmarks.taking_benchmarks(evaluate.run))
app.command()(complete.complete)
app.command()(complete.cut)
app.command()(complete.judge)
app.command()(evaluate.resume)
app.command()(evaluate.probe)
app.command()(devices.devices)
app.command("list")(inspect.list_evaluations)
app.command()(inspect.show)
app.command()(benchmarks.scores)
app.command()(inspect.logs)
app.command()(inspect.fetch)
app.command()(inspect.cancel)
app.command()(inspect.close)
app.command()(inspect.delete)
app.command("import")(benchmarks.import_benchmark)
app.command()(benchmarks.taking_benchmarks(vet.vet))
app.command()(benchmarks.taking_benchmarks(vet.register))
app.command()(inspect.unregister)
app.command()(inspect.case_sets)
app.command()(operate.serve)
app.command()(operate.credentials)
app.command()(operate.install_service)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fumehood {__version__}")
        raise typer.Exit


@app.callback()
def fumehood(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Score model-written code so that the score can be believed."""


def main() -> None:
    # Read when gRPC is imported. Its own messages would break the JSON log, and its fork handlers our workers.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # looking for them reads every installed package
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8 in every locale
    try:
        app(prog_name="fumehood")
    except (InputError, HarnessError, OSError) as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else HOST_FAULT)
