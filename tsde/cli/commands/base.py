"""The class of every command."""

from typing import Any

import click

from tsde.cli.startup import optimize_startup
from tsde.errors import TsdeError, describe_os_error


class Command(click.Command):
    """Prints an error that a user can fix as a message, without a traceback."""

    def invoke(self, context: click.Context) -> Any:
        optimize_startup()
        from tsde.blas_threads import limit_blas_threads

        try:
            with limit_blas_threads():
                return super().invoke(context)
        except TsdeError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click exits silently
        except OSError as error:
            raise click.ClickException(describe_os_error(error)) from None
