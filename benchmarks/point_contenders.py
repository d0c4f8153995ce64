"""The devices and the readers that points.py compares. Each is a context manager, and runs in a process of its own.

A device yields a function that sends a new stamped value of every point. A reader keeps each point's value in `latest`.
"""

import asyncio
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from gridbench.core.clock import WallClock
from gridbench.core.settings import Document
from gridbench.ingest.inbox import Inbox, Reading
from gridbench.links.registry import SOURCES
from gridbench.sim.devices.point_server import PointServer
from gridbench.wire.points.records import GOOD, UpdateColumns
from tests.support import until, write_yaml

POINTS, RATE_HZ, HOST = 2000, 10, "127.0.0.1"
FIRST_ADDRESS = 1001
WIRE_BYTES = {"iec104": 15.75, "dnp3": 15.5}  # of a stamped float, with its share of the headers and CRCs


def layout_of(kind, **point):
    points = {f"p{place}": SOURCES[kind].map_kind.address_of_point(place) | point for place in range(POINTS)}
    return {"rate_hz": RATE_HZ, "points": points}


@contextmanager
def our_device(kind, port):
    settings, layout = SOURCES[kind].model_construct(), SOURCES[kind].map_kind.model_validate(layout_of(kind))
    server = PointServer(lambda current, now_ns: settings.outstation(layout, current, now_ns), WallClock().now_ns)
    keys = [point.key for point in layout.points.values()]

    def send(values, time_ns):
        server.publish(UpdateColumns(keys, values, [GOOD] * POINTS, [time_ns] * POINTS))

    with ExitStack() as services:
        settings.listen(server, f"tcp://{HOST}:{port}", services)
        yield send


@contextmanager
def our_reader(kind, port, latest, **point):
    """It makes rows as well, which no other reader does."""

    class KeptRows(Inbox):
        def put(self, item):
            if isinstance(item, Reading) and not item.invalid:
                latest[:] = item.values

    layout = write_yaml(Path("read.yaml"), layout_of(kind, **point))
    source = {"kind": kind, "url": f"tcp://{HOST}:{port}", "map": str(layout), "wait": "1s", "expire": "30s"}
    link = (
        Document(source, "the source").parse(SOURCES[kind]).link("rtu", KeptRows(WallClock()), np.random.default_rng())
    )
    link.source.start(source["url"])
    yield
    link.source.stop()


def our_reader_of_integers(kind, port, latest):
    return our_reader(kind, port, latest, type="int32", scale=1)


@contextmanager
def bare_device(kind, port):
    data = bytes(round(WIRE_BYTES[kind] * POINTS))
    with socket.create_server((HOST, port)) as server, ExitStack() as stack:
        links = []

        def send(values, _time_ns):
            if values[0]:  # its reader has by then connected
                links[:] = links or [stack.enter_context(server.accept()[0])]
                links[0].sendall(data)

        yield send


@contextmanager
def bare_reader(kind, port, latest):
    def read(link):
        count = 0
        with suppress(OSError):
            while data := link.recv(65536):
                count += len(data)
                latest[:] = [POINTS * (count // round(WIRE_BYTES[kind] * POINTS))]

    latest[:] = [0]
    with socket.create_connection((HOST, port)) as link:
        threading.Thread(target=read, args=(link,), daemon=True).start()
        yield


def event_loop():
    """Return a function that runs a coroutine in a loop of another thread, and waits for it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return lambda coroutine: asyncio.run_coroutine_threadsafe(coroutine, loop).result()


@contextmanager
def hat_device(_kind, port):
    from hat.drivers import iec104, net

    run, links, held = event_loop(), [], []
    good = iec104.MeasurementQuality(False, False, False, False, False)

    def messages(values, time, cause):
        floats = (iec104.FloatingData(iec104.FloatingValue(value), good) for value in values)
        return [
            iec104.DataMsg(False, 0, 1, address, one, time, cause) for address, one in enumerate(floats, FIRST_ADDRESS)
        ]

    async def serve(link):
        links.append(link)
        while True:
            for asked in await link.receive():
                causes = iec104.CommandResCause.ACTIVATION_CONFIRMATION, iec104.CommandResCause.ACTIVATION_TERMINATION
                first, last = (asked._replace(cause=cause) for cause in causes)
                await link.send([first, *messages(held, None, iec104.DataResCause.INTERROGATED_STATION), last])

    def send(values, time_ns):
        held[:] = values
        time = iec104.time_from_datetime(datetime.fromtimestamp(time_ns / 1e9, UTC))
        for link in links:
            run(link.send(messages(values, time, iec104.DataResCause.SPONTANEOUS)))

    run(iec104.listen(serve, net.TcpAddress(HOST, port)))
    yield send


@contextmanager
def hat_reader(_kind, port, latest):
    from hat.drivers import iec104, net

    async def read():
        link = await iec104.connect(net.TcpAddress(HOST, port))
        await link.send([iec104.InterrogationMsg(False, 0, 1, 20, False, iec104.CommandReqCause.ACTIVATION)])
        with suppress(ConnectionError):
            while True:
                for message in await link.receive():
                    if isinstance(message, iec104.DataMsg):
                        latest[message.io_address - FIRST_ADDRESS] = message.data.value.value

    threading.Thread(target=asyncio.run, args=(read(),), daemon=True).start()
    yield


@contextmanager
def c104_device(_kind, port):
    import c104

    server = c104.Server(ip=HOST, port=port)
    station = server.add_station(common_address=1)
    points = [station.add_point(FIRST_ADDRESS + place, c104.Type.M_ME_TF_1) for place in range(POINTS)]

    def send(values, time_ns):
        time = datetime.fromtimestamp(time_ns / 1e9)
        for point, value in zip(points, values, strict=True):
            point.info = c104.ShortInfo(value, recorded_at=time)
        server.transmit_batch(c104.Batch(c104.Cot.SPONTANEOUS, points))

    server.start()
    yield send
    server.stop()


@contextmanager
def c104_reader(_kind, port, latest):
    """It keeps the values itself, so Python is not called for each. Only the last to come is looked at."""
    import c104

    client = c104.Client()
    connection = client.add_connection(HOST, port, c104.Init.NONE)
    station = connection.add_station(common_address=1)
    points = [station.add_point(FIRST_ADDRESS + place, c104.Type.M_ME_TF_1) for place in range(POINTS)]

    def take(point: c104.Point, previous_info: c104.Information, message: c104.IncomingMessage) -> c104.ResponseState:
        latest[:] = [one.value for one in points]
        return c104.ResponseState.SUCCESS

    points[-1].on_receive(take)
    client.start()
    until(lambda: connection.is_connected)
    connection.unmute()  # it sometimes leaves out STARTDT
    until(lambda: connection.interrogation(1))  # which the device answers only once it sends unasked
    latest[:] = [0]
    yield
    client.stop()


@contextmanager
def opendnp3_device(_kind, port):
    """From Python, its events can only be integers with no time, unless a master asks for others."""
    import opendnp3 as dnp

    manager = dnp.DNP3Manager(1)
    here = dnp.IPEndpoint(HOST, port)
    channel = manager.AddTCPServer("tcp", dnp.LogLevels(0), dnp.ServerAcceptMode.CloseExisting, here, None)
    config = dnp.OutstationStackConfig(dnp.DatabaseConfig(POINTS))
    config.outstation.eventBufferConfig = dnp.EventBufferConfig.AllTypes(2 * POINTS)
    handlers = dnp.ICommandHandler(), dnp.IOutstationApplication()
    outstation = channel.AddOutstation("rtu", *handlers, config)

    def send(values, time_ns):
        changes, online, time = dnp.UpdateBuilder(), dnp.Flags(1), dnp.DNPTime(time_ns // 10**6)
        for index, value in enumerate(values):
            changes.Update(dnp.Analog(value, online, time), index)
        outstation.Apply(changes.Build())

    outstation.Enable()
    yield send
    manager.Shutdown()


@contextmanager
def opendnp3_reader(_kind, port, latest):
    import opendnp3 as dnp

    class Values(dnp.ISOEHandler):
        def BeginFragment(self, info):
            pass

        def EndFragment(self, info):
            pass

        def Process(self, info, values):
            for one in values:
                latest[one.index] = one.value.value

    manager, there = dnp.DNP3Manager(1), [dnp.IPEndpoint(HOST, port)]
    soon = dnp.TimeDuration.Milliseconds(50)
    channel = manager.AddTCPClient("tcp", dnp.LogLevels(0), dnp.ChannelRetry(soon, soon), there, HOST, None)
    handlers = Values(), dnp.IMasterApplication()
    master = channel.AddMaster("scada", *handlers, dnp.MasterStackConfig())
    master.Enable()
    yield
    manager.Shutdown()


@contextmanager
def py1815_device(_kind, port):
    """Its events can only be integers, which are as long as floats."""
    import py1815
    from py1815 import events, objects, server

    run, points = event_loop(), [objects.AnalogPoint(0)] * POINTS
    buffers, first_class = events.EventBuffers(capacity=2 * POINTS), events.EventClass(1)

    class Database:
        def read(self, headers):
            return b"".join(self.read_blocks(headers))

        def read_blocks(self, _headers):
            return [objects.analog_range(at, points[at : at + 200]) for at in range(0, POINTS, 200)]

    stamped = objects.AnalogEventVariation.INT32_WITH_TIME
    session = py1815.Session(Database(), events=buffers, unsolicited=True, analog_event_variation=stamped)
    listening = server.OutstationServer(session, bind=f"{HOST}:{port}")

    async def record(values, time_ms):
        for index, value in enumerate(values):
            points[index] = objects.AnalogPoint(value)
            buffers.record_analog(index, points[index], event_class=first_class, timestamp_ms=time_ms)
        listening.notify()

    run(listening.start())
    yield lambda values, time_ns: run(record(values, time_ns // 10**6))


@contextmanager
def py1815_reader(_kind, port, latest):
    from py1815 import master

    def take(response):
        for one in response.objects:
            if one.index is not None:
                latest[one.index] = one.value

    tasks = master.Tasks(write_time=False, enable_unsolicited=(1, 2, 3))
    event_loop()(master.Master().add("rtu", host=HOST, port=port, tasks=tasks, on_unsolicited=take, on_exchange=take))
    yield


# For each protocol and each program: the module that it needs, its device and its reader.
CONTENDERS = {
    kind: {"bare socket": ("socket", bare_device, bare_reader), "gridbench": ("gridbench", our_device, our_reader)}
    | peers
    for kind, peers in {
        "iec104": {"c104": ("c104", c104_device, c104_reader), "hat-drivers": ("hat", hat_device, hat_reader)},
        "dnp3": {
            "opendnp3": ("opendnp3", opendnp3_device, opendnp3_reader),
            "py1815": ("py1815", py1815_device, py1815_reader),
        },
    }.items()
}
