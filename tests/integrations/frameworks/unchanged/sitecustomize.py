"""Notes each connection and each program that a Python process starts."""

import os
import sys


def _note(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "subprocess.Popen"):
        with open(os.environ["NOTED"], "a") as file:
            file.write(f"{event} {arguments[event.startswith(('socket.connect', 'socket.sendto'))]}\n")


sys.addaudithook(_note)
