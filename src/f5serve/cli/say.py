"""`f5serve say`: speak a text, a book or a manifest, in this process or through a server."""

import typer

from f5serve.cli.flags import with_fields, with_options, with_settings
from f5serve.cli.say_flags import SayFlags
from f5serve.core.options import Options
from f5serve.core.settings import Settings

app = typer.Typer()


@app.command()
@with_options
@with_settings
@with_fields("flags", SayFlags)
def say(context: typer.Context, settings: Settings, options: Options, flags: SayFlags) -> None:
    """Speak text in a voice, here or through a server."""
    from f5serve.cli.say_job import print_job, say_job  # `--help` would spend a tenth of a second on these
    from f5serve.cli.say_setup import set_up
    from f5serve.cli.say_text import say_text

    setup = set_up(context, settings, options, flags)
    if not setup.flags.is_job:
        say_text(setup)
    elif flags.dry_run or flags.list_cues:
        print_job(setup)
    else:
        say_job(setup)
