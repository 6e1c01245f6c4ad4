"""The entry point. It imports only the command that was asked for, which keeps `check` quick."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from webhook import __version__
from webhook.model.errors import InputError
from webhook.model.text import printable

_COMMANDS = {
    "check": "Judge manifests offline, as admission would",
    "serve": "Run the admission webhook or the scheduler extender",
    "top": "Show every node's devices, and who holds them",
    "explain": "Say why a pod or workload fits or does not",
    "plan": "Find the moves that make room, or say what a drain would do",
    "audit": "Find overbooked devices, stale locks and pods that missed the webhook",
    "cordon": "Keep new pods off some devices of a node",
    "uncordon": "Let new pods have cordoned devices again",
    "snapshot": "Print what top, explain, plan and audit need, without secrets",
    "certs": "Issue a CA and a serving pair",
}
_UNREADABLE = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    program = "kubectl npugate" if os.path.basename(sys.argv[0]) == "kubectl-npugate" else "npugate"
    parser = argparse.ArgumentParser(prog=program, description="A gatekeeper for Ascend NPUs and AMD GPUs.")
    parser.add_argument("--version", action="version", version=f"npugate {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.", allow_abbrev=False)
        if words[:1] == [name]:
            module = import_module(f"webhook.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    arguments = parser.parse_args(words or ["--help"])
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status: int = arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        print(f"npugate: {printable(str(error))}", file=sys.stderr)
        return _UNREADABLE
    except MemoryError:
        print("npugate: out of memory; check that the input is the file that you meant", file=sys.stderr)
        return _UNREADABLE
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        # Python flushes again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    return status
