"""The `reframe` command.

Each subcommand imports what it needs only when it runs, so that help and errors are quick.
"""

__all__: list[str] = []
