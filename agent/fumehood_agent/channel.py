"""The agent's private line to the daemon: one message a packet, with descriptors attached."""

import _socket
import marshal
import struct

_MAX_DESCRIPTORS = 8


def send_packet(sock: _socket.socket, data: bytes, fds: "tuple[int, ...]" = ()) -> None:
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds))]
    sock.sendmsg([data], rights if fds else [])


def receive_packet(sock: _socket.socket, size: int = 1 << 17) -> "tuple[bytes, list[int]]":
    room = _socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS)
    data, rights, _, _ = sock.recvmsg(size, room, _socket.MSG_CMSG_CLOEXEC)
    return data, [fd for _, _, packed in rights for (fd,) in struct.iter_unpack("i", packed)]


class Channel:
    """Orders arrive marshalled. Reports leave as literals: the daemon unmarshals nothing from a sandbox."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._socket = _socket.socket(fileno=fd)

    def report(self, kind: str, *values: object, fds: "tuple[int, ...]" = ()) -> None:
        send_packet(self._socket, ascii((kind, *values)).encode(), fds)

    def order(self) -> "tuple[str, bytes, list[int]]":
        """The order's name, its marshalled arguments and its descriptors. A daemon that is gone means "finish"."""
        data, fds = receive_packet(self._socket)
        name, _, arguments = data.partition(b" ")
        return name.decode() or "finish", arguments, fds


def encode_order(name: str, *arguments: "int | str | list[str] | dict[str, str] | dict[int, int]") -> bytes:
    return name.encode() + b" " + marshal.dumps(arguments, 2)  # version 2 suits every Python 3
