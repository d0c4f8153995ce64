"""Devices with faults of their own, on real sockets and ptys. They share no code with gridbench's clients."""

import contextlib
import os
import select
import socket
import struct
import termios
import threading
import time
import tty


class Threaded:
    def __enter__(self):
        self.closing = threading.Event()
        self._thread = threading.Thread(target=self.run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._thread.join(timeout=5)


class Listener(Threaded):
    """Calls `serve(link)` in a thread for each client."""

    def __init__(self, serve=None):
        self._server = socket.create_server(("127.0.0.1", 0))
        self._server.settimeout(0.05)
        self.port = self._server.getsockname()[1]
        self.url, self.serve, self.clients = f"tcp://127.0.0.1:{self.port}", serve or self.serve, 0

    def run(self):
        with self._server:
            while not self.closing.is_set():
                with contextlib.suppress(TimeoutError):
                    threading.Thread(target=self._attend, args=(self._server.accept()[0],), daemon=True).start()

    def _attend(self, link):
        self.clients += 1
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with link, contextlib.suppress(OSError):
            self.serve(link)


class Relay(Listener):
    """Passes TCP on to a port. It can cut its connections, or let one or both directions fall silent."""

    def __init__(self, to_port):
        super().__init__()
        self.to_port, self.refusing, self._links, self._deaf = to_port, False, set(), set()

    def serve(self, near):
        if self.refusing:
            return
        with socket.create_connection(("127.0.0.1", self.to_port)) as far:
            far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            other = {near: far, far: near}
            self._links.add((near, far))
            try:
                while not self.closing.is_set():
                    for link in select.select(list(other), [], [], 0.05)[0]:
                        if not (data := link.recv(65536)):
                            return
                        if link not in self._deaf:
                            other[link].sendall(data)
            finally:
                self._links.discard((near, far))

    def cut(self):
        for near, _ in list(self._links):
            with contextlib.suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)

    def go_deaf(self, to_server_too=True):
        """What the present clients send is lost, with no word to either end."""
        self._deaf |= {link for pair in list(self._links) for link in pair[: 1 + to_server_too]}


def modbus_reply(registers, request, limit=125):
    function, address, count = struct.unpack(">BHH", request[:5])
    if count > limit or any(address + n not in registers for n in range(count)):
        return bytes([function | 0x80, 3 if count > limit else 2])
    return struct.pack(f">BB{count}H", function, 2 * count, *(registers[address + n] for n in range(count)))


class Meter(Listener):
    """A Modbus TCP device. `alter(address, reply)` may delay or change each reply."""

    def __init__(self, registers, limit=125, alter=lambda _address, reply: reply):
        super().__init__()
        self.registers, self._limit, self._alter = registers, limit, alter

    def serve(self, link):
        while len(request := link.recv(12, socket.MSG_WAITALL)) == 12:
            reply = self._alter(int.from_bytes(request[8:10]), modbus_reply(self.registers, request[7:], self._limit))
            link.sendall(request[:4] + (len(reply) + 1).to_bytes(2) + request[6:7] + reply)


class Switchgear(Meter):
    """A meter that also takes coils and commands. It lists each write that it accepts, and refuses while told to."""

    def __init__(self, registers=None):
        super().__init__(registers or {})
        self.coils, self.switched, self.commands, self.is_refusing = {}, [], [], False

    def serve(self, link):
        while len(head := link.recv(7, socket.MSG_WAITALL)) == 7:
            reply = self._reply(link.recv(int.from_bytes(head[4:6]) - 1, socket.MSG_WAITALL))
            link.sendall(head[:4] + (len(reply) + 1).to_bytes(2) + head[6:7] + reply)

    def _reply(self, request):
        function, address = request[0], int.from_bytes(request[1:3])
        if function == 1:
            return bytes([1, 1, self.coils.get(address, False)])
        if function in (5, 16) and self.is_refusing:
            return bytes([function | 0x80, 4])
        if function == 5:
            self.coils[address] = bool(request[3])
            self.switched.append((address, bool(request[3])))
        elif function == 16:
            self.commands.append(request[6:])
        return request[:5] if function in (5, 16) else modbus_reply(self.registers, request)


class SerialDevice(Threaded):
    """Calls `act(self)` again and again, at the far end of a pty."""

    def __init__(self, act):
        self.fd, self._near = os.openpty()
        tty.setraw(self._near)
        self.url, self._act = os.ttyname(self._near), act

    def is_read_at(self, baud):
        return termios.tcgetattr(self._near)[4] == getattr(termios, f"B{baud}")

    def read(self):
        return os.read(self.fd, 256) if select.select([self.fd], [], [], 0.05)[0] else b""

    def run(self):
        while not self.closing.is_set():
            self._act(self)
        os.close(self.fd)
        os.close(self._near)


def with_crc(frame):
    crc = 0xFFFF
    for byte in frame:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return frame + crc.to_bytes(2, "little")


def rtu_reply(units, request):
    """Of whichever of these units, each with its registers, is asked. Its coils are among those."""
    if len(request) != 8 or request != with_crc(request[:6]) or request[0] not in units:
        return b""
    registers = units[request[0]]
    if request[1] == 5:
        registers["coil", int.from_bytes(request[2:4])] = bool(request[4])
        return request
    return with_crc(request[:1] + (b"\1\1\0" if request[1] == 1 else modbus_reply(registers, request[1:])))


def rs485_bus(units, echo=False):
    def act(line):
        request = line.read()
        os.write(line.fd, request[:3] * echo)
        time.sleep(0.003)
        os.write(line.fd, request[3:] * echo + rtu_reply(units, request))

    return SerialDevice(act)


def rtu_meter(registers, baud=19200, delays_s=None, alter=lambda reply: reply):
    def act(line):
        if len(request := line.read()) == 8 and line.is_read_at(baud):
            time.sleep(delays_s.pop(0) if delays_s else 0)
            os.write(line.fd, alter(with_crc(request[:1] + modbus_reply(registers, request[1:]))))

    return SerialDevice(act)
