"""Offer the tools, on a folder of images and videos, to an MCP client that starts this command."""

import argparse
import sys
from contextlib import redirect_stdout

from reframe_cli import options
from reframe_env import Settings
from reframe_env.plugins import require_extra


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", help="the media; the client can open no file outside it")
    options.add_settings(parser)


def run(arguments: argparse.Namespace) -> None:
    require_extra("mcp", "reframe mcp", "mcp")
    from reframe_env.integrations.mcp import make_server, serve_stdio

    changes = options.read_settings(arguments.settings)
    # Standard output is the protocol's, and a user's tool may print when it is imported.
    with redirect_stdout(sys.stderr):
        Settings().replace(**changes)  # only settings, and none of the environment's other options
        server = make_server(arguments.folder, **changes)
    serve_stdio(server)
