"""`forestcoll completion`: the script that lets a shell complete commands and flags."""

import click
from click.shell_completion import get_completion_class

from forestcoll_cli.cli import common


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@common.json_option
@click.pass_context
def completion(context: click.Context, shell: str, as_json: bool) -> None:
    """Print the script for tab completion.

    \b
    Add one of these to the shell's start-up file:
      eval "$(forestcoll completion bash)"
      eval "$(forestcoll completion zsh)"
      forestcoll completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer
    script = completer(
        context.find_root().command, {}, "forestcoll", "_FORESTCOLL_COMPLETE"
    ).source()
    if as_json:
        common.print_json({"shell": shell, "script": script})
    else:
        click.echo(script)
