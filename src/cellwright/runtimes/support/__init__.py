"""What providers share on this machine: files, sockets, virtual environments and HTTP."""
