"""Runs a program under a hostname of its own, as a pod's containers have: `hostname.py NAME PROGRAM...`.

Where the system gives no UTS namespace, the program keeps the machine's name.
"""

import contextlib
import ctypes
import os
import socket
import sys

_NEW_UTS, _NEW_USER = 0x04000000, 0x10000000

if __name__ == "__main__":
    unshare = getattr(ctypes.CDLL(None), "unshare", lambda flags: -1)
    if unshare(_NEW_UTS) == 0 or unshare(_NEW_UTS | _NEW_USER) == 0:
        with contextlib.suppress(PermissionError):
            socket.sethostname(sys.argv[1])
    os.execvp(sys.argv[2], sys.argv[2:])
