from typing import Any

from typer.core import TyperCommand


class LazyFlags(TyperCommand):
    """Stands in for the real command, whose flags come from `Settings`, which is slow to import."""

    def make_context(self, *args: Any, **options: Any) -> Any:
        from poolserve.app.cli.settings import command

        return command(self.help).make_context(*args, **options)


def serve() -> None:
    """Run the HTTP service. A flag wins over its variable."""
