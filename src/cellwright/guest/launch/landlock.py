"""Gives up rights with Landlock and seccomp, and runs a command.

python landlock.py open|relayed|closed none|watched|alone RIGHT:PATH... -- COMMAND...

With `relayed`, code may have TCP sockets that only the watcher's gateway can connect.
The second word is about Unix sockets, which Landlock does not confine, and which CUDA needs. With
`watched`, the watcher makes them. With `alone`, as in a pod, no server is in reach but our worker.
It runs under the kernel's interpreter with no site-packages, so it makes the system calls itself.
"""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import stat
import struct
import sys

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 1 << 1, 1 << 2, 1 << 3
_REMOVE_FILE, _MAKE_CHAR, _MAKE_REG, _MAKE_BLOCK = 1 << 5, 1 << 6, 1 << 8, 1 << 11
_TRUNCATE, _IOCTL_DEV = 1 << 14, 1 << 15
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV
_RIGHTS = {
    "read": _EXECUTE | _READ_FILE | _READ_DIR,
    "write": ~(_MAKE_CHAR | _MAKE_BLOCK),
    "use": _READ_FILE | _WRITE_FILE | _TRUNCATE | _IOCTL_DEV,
    # Enough for semaphores and shared memory, without a listing of other programs' names.
    "share": _READ_FILE | _WRITE_FILE | _TRUNCATE | _MAKE_REG | _REMOVE_FILE,
}
_BIND_AND_CONNECT = 3
_SCOPE_SOCKETS_AND_SIGNALS = 3
# Before this version of Landlock, any file could be truncated.
_LEAST_VERSION = 3
# From this one on, signals and abstract sockets stay inside the sandbox.
SCOPED_VERSION = 6

# The audit code; socket; socketpair; then io_uring_setup, the three calls for key rings, and
# unshare and setns, as a user namespace would let code write a read-only file.
_ARCHITECTURES = {
    "x86_64": (0xC000003E, 41, 53, (425, 248, 249, 250, 272, 308)),
    "aarch64": (0xC00000B7, 198, 199, (425, 217, 218, 219, 97, 268)),
}
_NETWORK_CALLS = {
    "x86_64": {"sendto": 44, "sendmsg": 46, "setsockopt": 54, "sendmmsg": 307, "seccomp": 317},
    "aarch64": {"sendto": 206, "setsockopt": 208, "sendmsg": 211, "sendmmsg": 269, "seccomp": 277},
}
# SO_BINDTODEVICE and SO_BINDTOIFINDEX are refused, as they could take packets off the loopback.
_DEVICE_OPTIONS = [25, 62]
# So could many of IP's. These are for the type of service, the packet size, errors and multicast.
_IP_OPTIONS, _IPV6_OPTIONS = [1, 10, 11, 24, 49], [18, 19, 23, 25, 26, 29, 67]
_FAST_OPEN, _NEW_LISTENER = 0x20000000, 8
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_SET, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, range(16, 64, 8)
_X32_CALLS = 0x40000000
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
# EPERM would make libzmq abort.
_REFUSE = (_RETURN, 0, 0, 0x00050000 | errno.EOPNOTSUPP)
_SET_SECCOMP, _SET_NO_NEW_PRIVILEGES, _FILTER_MODE = 22, 38, 2
_CAPABILITIES_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)
Instruction = tuple[int, int, int, int]


def _call(function: str, *arguments: int | bytes) -> int:
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def version() -> int:
    """Returns the version of Landlock's interface, or 0 where there is none."""
    try:
        return _call("syscall", _CREATE_RULESET, 0, 0, 1)
    except OSError:
        return 0


def _restrict_files(grants: list[str], network: str) -> None:
    available = version()
    if available < _LEAST_VERSION:
        raise OSError("Landlock is turned off, or Linux is older than 6.2")
    handled = (_IOCTL_DEV << 1 if available >= 5 else _IOCTL_DEV) - 1
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if available >= SCOPED_VERSION else 0
    tcp = _BIND_AND_CONNECT if available >= 4 and network != "open" else 0
    attributes = struct.pack("QQQ", handled, tcp, scopes)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for grant in grants:
        right, _, path = grant.partition(":")
        try:
            target = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        possible = handled if stat.S_ISDIR(os.fstat(target).st_mode) else handled & _OF_FILES
        rule = struct.pack("=Qi", _RIGHTS[right] & possible, target)
        _call("syscall", _ADD_RULE, ruleset, 1, rule, 0)
        os.close(target)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _when(value: int, body: list[Instruction]) -> list[Instruction]:
    """Decides by the body, if what was loaded last is this value."""
    return [(_IF_EQUAL, 0, len(body), value), *body]


def _refuse_unless(argument: int, values: list[int], mask: int = 0xFFFFFFFF) -> list[Instruction]:
    tests = [(_IF_EQUAL, len(values) - index, 0, value) for index, value in enumerate(values)]
    return [(_LOAD, 0, 0, _ARGUMENTS[argument]), (_AND, 0, 0, mask), *tests, _REFUSE]


def _without_flag(argument: int, flag: int) -> list[Instruction]:
    return [(_LOAD, 0, 0, _ARGUMENTS[argument]), (_IF_SET, 0, 1, flag), _REFUSE, _ALLOW]


def _unix_kinds(unix: str) -> list[int]:
    """Never datagrams, which could be sent to any path."""
    if unix == "none":
        return []
    # The worker's is an abstract stream socket, which only a later Landlock keeps out of reach.
    has_streams = unix == "watched" or version() >= SCOPED_VERSION
    return [socket.SOCK_SEQPACKET, *([socket.SOCK_STREAM] if has_streams else [])]


def _new_sockets(network: str, unix: str) -> list[Instruction]:
    local = _when(socket.AF_UNIX, [*_refuse_unless(1, _unix_kinds(unix), 0xF), _ALLOW])
    local.insert(0, (_LOAD, 0, 0, _ARGUMENTS[0]))
    internet: list[int] = [socket.AF_INET, socket.AF_INET6]
    if network == "relayed":
        streams = [*_refuse_unless(0, internet), *_refuse_unless(1, [socket.SOCK_STREAM], 0xF)]
        return [*local, *streams, *_refuse_unless(2, [0, socket.IPPROTO_TCP]), _ALLOW]
    families = _refuse_unless(0, [*internet, socket.AF_NETLINK] if network == "open" else [])
    return [*local, *families, _ALLOW]


def _without_other_ways_out(calls: dict[str, int]) -> list[Instruction]:
    """Refuses every use of a socket by which it would reach anything unseen."""
    devices = [step for option in _DEVICE_OPTIONS for step in _when(option, [_REFUSE])]
    options = [
        (_LOAD, 0, 0, _ARGUMENTS[1]),
        *_when(socket.SOL_SOCKET, [(_LOAD, 0, 0, _ARGUMENTS[2]), *devices, _ALLOW]),
        *_when(socket.IPPROTO_TCP, [_ALLOW]),
        *_when(socket.IPPROTO_IP, [*_refuse_unless(2, _IP_OPTIONS), _ALLOW]),
        *_when(socket.IPPROTO_IPV6, [*_refuse_unless(2, _IPV6_OPTIONS), _ALLOW]),
        _REFUSE,
    ]
    rules = {
        "setsockopt": options,
        # TCP Fast Open connects without a call of `connect`.
        "sendto": _without_flag(3, _FAST_OPEN),
        "sendmsg": _without_flag(2, _FAST_OPEN),
        "sendmmsg": _without_flag(3, _FAST_OPEN),
    }
    return [step for name, body in rules.items() for step in _when(calls[name], body)]


def _restrict_calls(network: str, unix: str) -> None:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(f"there is no system call filter for {machine}")
    architecture, new_socket, new_pair, refused = _ARCHITECTURES[machine]
    # A datagram pair could send to any path.
    pairs = _refuse_unless(1, [socket.SOCK_STREAM, socket.SOCK_SEQPACKET], 0xF)
    # Once the watcher had died, code could answer its own calls.
    own_listener = _when(_NETWORK_CALLS[machine]["seccomp"], _without_flag(1, _NEW_LISTENER))
    program = [
        *[(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), _REFUSE],
        *[(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _REFUSE],
        *[step for call in refused for step in _when(call, [_REFUSE])],
        *_when(new_socket, _new_sockets(network, unix)),
        *_when(new_pair, [*pairs, _ALLOW]),
        *(own_listener if unix == "watched" else ()),
        *(_without_other_ways_out(_NETWORK_CALLS[machine]) if network == "relayed" else ()),
        _ALLOW,
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    _call("prctl", _SET_SECCOMP, _FILTER_MODE, header, 0, 0)


def main() -> None:
    divide = sys.argv.index("--")
    (network, unix, *grants), command = sys.argv[1:divide], sys.argv[divide + 1 :]
    try:
        # With this, root does not get its capabilities back from exec.
        _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        _restrict_files(grants, network)
        _call("capset", struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))
        _restrict_calls(network, unix)
        if unix == "watched" or network == "relayed":
            # This fails unless the watcher made it, and so also takes `bind` and `listen`.
            with socket.socket(socket.AF_UNIX) as made:
                made.getpeername()
        os.execv(command[0], command)
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
