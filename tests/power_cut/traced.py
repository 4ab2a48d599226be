"""python traced.py COMMAND...: becomes the command, which stops for our parent at each sync.

With NO_SYNCFS set, a sync of the whole disk fails. That would hide any sync that is missing where
there is none, as on macOS.
"""

import ctypes
import errno
import os
import struct
import sys

# fsync and fdatasync, and then syncfs and sync.
OF_ONE_FILE, OF_ALL = {"x86_64": ((74, 75), (306, 162)), "aarch64": ((82, 83), (267, 81))}[
    os.uname().machine
]
_LOAD, _IF_EQUAL, _RETURN, _TRACE, _ALLOW = 0x20, 0x15, 0x06, 0x7FF00000, 0x7FFF0000
_FAIL = 0x50000 | errno.ENOSYS
_NO_NEW_PRIVILEGES, _SECCOMP, _FILTER = 38, 22, 2
libc = ctypes.CDLL(None, use_errno=True)


def call(function, *arguments):
    return function(*map(ctypes.c_long, arguments))


def main():
    steps = [(_LOAD, 0, 0, 0)]
    for number in OF_ONE_FILE + OF_ALL:
        action = _FAIL if number in OF_ALL and "NO_SYNCFS" in os.environ else _TRACE
        steps += [(_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, action)]
    steps.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    assert call(libc.prctl, _NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
    assert call(libc.prctl, _SECCOMP, _FILTER, ctypes.addressof(program), 0, 0) == 0
    assert call(libc.ptrace, 0, 0, 0, 0) == 0
    os.execv(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
