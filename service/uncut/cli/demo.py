"""`uncut demo`."""

import click


@click.command()
def demo() -> None:
    """Show it working, with a scripted agent and no set-up."""
    from uncut.demo.story import tell

    tell()


COMMANDS = [demo]
