"""The `forestcoll` command: its subcommands, and how a failure reaches the user."""

import json
from contextlib import suppress
from importlib import import_module

import click

from forestcoll_cli import __version__
from forestcoll_cli.errors import ForestCollError, did_you_mean

_INTERRUPTED = 130
_COMMANDS = {
    "compile": "compile:compile_command",
    "verify": "verify:verify",
    "simulate": "simulate:simulate",
    "bound": "bound:bound",
    "show": "show:show",
    "import": "importing:import_command",
}
"""In the order of `--help`, each with its module and function."""


class _Commands(click.Group):
    """Imports only the command that is run."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            ctx.fail(f"no such command '{cmd_name}'{did_you_mean(cmd_name, _COMMANDS)}")
        module, function = _COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"{__package__}.{module}"), function)
        return command


def _print_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        from forestcoll_cli.solve.kernels import NATIVE

        kernels = "native module in use" if NATIVE else "pure Python: no native module in use"
        click.echo(f"forestcoll {__version__} ({kernels})")
        context.exit()


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the version, and whether the native module is in use.",
)
def forestcoll() -> None:
    """Compile a GPU cluster's topology into throughput-optimal collective schedules.

    \b
    Examples:
      forestcoll bound   topologies/dgx-a100-2.yaml
      forestcoll compile topologies/dgx-h100-16.yaml -c allreduce -o allreduce.json
      forestcoll verify  allreduce.json --topology topologies/dgx-h100-16.yaml

    Exit status: 0 done; 1 a check failed or the request cannot be met; 2 bad input or usage.
    """


def run(arguments: list[str]) -> int:
    """Run a command and return its exit status."""
    try:
        return forestcoll.main(arguments, "forestcoll", standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        message, status = error.format_message(), error.exit_code
    except click.Abort:
        message, status = "interrupted", _INTERRUPTED
        click.echo("Interrupted.", err=True)
    except ForestCollError as error:
        message, status = str(error), error.exit_status
        click.echo(f"Error: {message}", err=True)
    except (OSError, MemoryError) as error:
        message, status = str(error) or "out of memory", 1
        click.echo(f"Error: {message}", err=True)
    if "--json" in arguments:
        with suppress(OSError):
            click.echo(json.dumps({"error": message}))
    return status
