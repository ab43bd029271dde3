import sys

from bigseg.cli.commands import app
from bigseg.errors import BigsegError


def main() -> None:
    try:
        app(prog_name="bigseg")
    except (BigsegError, OSError) as error:
        sys.exit(f"Error: {error}")
