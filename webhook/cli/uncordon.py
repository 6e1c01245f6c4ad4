"""npugate uncordon: lets new pods have cordoned devices again."""

import argparse

from webhook.cli import cordon
from webhook.cli.source import add_cluster_flags


def configure(parser: argparse.ArgumentParser) -> None:
    cordon.add_devices(parser)
    parser.set_defaults(reason=None)
    add_cluster_flags(parser)


run = cordon.run
