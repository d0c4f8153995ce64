"""An under-frequency relay, as a program of its own. It imports nothing of gridbench's, and stands in for your device.

python3 relay.py modbus PORT       reads input register 38, and sheds the load at bus 3 by a command
python3 relay.py mqtt PORT         reads JSON from attacked/#, and says 1 or 0 on relay/trip (needs paho-mqtt)
python3 relay.py pmu PORT BROKER   reads C37.118 from the PMU with ID code 5, and answers as over MQTT
"""

import json
import math
import socket
import struct
import sys
import time
from binascii import crc_hqx

PICK_UP_HZ, DELAY_S = 59.5, 0.3
POLL_S = 0.02
HOST = "127.0.0.1"


class Element:
    """Operates once the frequency has stayed below the pick-up for the delay, and resets when it is back."""

    def __init__(self):
        self.low_since_s = None

    def operates(self, frequency_hz):
        if frequency_hz >= PICK_UP_HZ:
            self.low_since_s = None
        elif self.low_since_s is None and not math.isnan(frequency_hz):
            self.low_since_s = time.monotonic()
        return self.low_since_s is not None and time.monotonic() - self.low_since_s >= DELAY_S


def exactly(link, count):
    data = link.recv(count, socket.MSG_WAITALL)
    if len(data) < count:
        sys.exit("The connection has closed.")
    return data


def over_modbus(port):
    link, element, has_shed = socket.create_connection((HOST, port)), Element(), False

    def ask(request):
        link.sendall(struct.pack(">HHHB", 1, 0, len(request) + 1, 1) + request)
        return exactly(link, int.from_bytes(exactly(link, 6)[4:], "big"))[1:]

    while True:
        (frequency_hz,) = struct.unpack(">f", ask(struct.pack(">BHH", 4, 38, 2))[2:])
        if element.operates(frequency_hz) and not has_shed:
            print(f"Trip at {frequency_hz:.3f} Hz", flush=True)
            ask(struct.pack(">BHHB4Hf", 16, 0, 6, 12, 5, 3, 0, 0, -0.9))  # event 5, a load step of -90% at bus 3
            has_shed = True
        time.sleep(POLL_S)


def answering_by_mqtt(port):
    """Return the client, and a function that takes each frequency and publishes any change of state."""
    import paho.mqtt.client as paho

    client, element, said = paho.Client(paho.CallbackAPIVersion.VERSION2), Element(), [False]
    client.connect(HOST, port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def take(frequency_hz):
        operates = element.operates(frequency_hz)
        if operates != said[-1]:
            said.append(operates)
            client.publish("relay/trip", int(operates))

    return client, take


def over_mqtt(port):
    client, take = answering_by_mqtt(port)
    client.on_subscribe = lambda *_: client.publish("relay/trip", 0)  # which tells the bench that it is ready
    client.on_message = lambda _client, _data, message: take(json.loads(message.payload)["frequency"] or math.nan)
    client.subscribe("attacked/#")
    client.loop_forever()


def over_c37118(port, broker_port, idcode=5):
    client, take = answering_by_mqtt(broker_port)
    client.loop_start()
    link = socket.create_connection((HOST, port))

    def command(code):
        frame = struct.pack(">HHHIIH", 0xAA41, 18, idcode, 0, 0, code)
        link.sendall(frame + crc_hqx(frame, 0xFFFF).to_bytes(2, "big"))

    def next_frame():
        head = exactly(link, 4)
        return head + exactly(link, int.from_bytes(head[2:], "big") - 4)

    command(5)  # send CFG-2
    form, phasors = struct.unpack_from(">HH", next_frame(), 38)
    command(2)  # turn the data on
    at = 16 + phasors * (8 if form & 2 else 4)
    while True:
        frame = next_frame()
        if frame[1] >> 4 == 0 and form & 8:
            take(struct.unpack_from(">f", frame, at)[0])
        elif frame[1] >> 4 == 0:
            take(60 + struct.unpack_from(">h", frame, at)[0] / 1000)


if __name__ == "__main__":
    {"modbus": over_modbus, "mqtt": over_mqtt, "pmu": over_c37118}[sys.argv[1]](*map(int, sys.argv[2:]))
