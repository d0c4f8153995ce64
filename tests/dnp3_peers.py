"""Devices and a master of DNP3 that we did not write, and a wire in memory between any two ends."""

import queue

from substations import peer
from support import free_port

from gridbench.wire.dnp3.application import Fragment
from gridbench.wire.dnp3.link import LinkFramer, SegmentJoiner
from gridbench.wire.dnp3.maps import Dnp3Map, Dnp3Settings
from gridbench.wire.dnp3.master import Dnp3Master
from gridbench.wire.points.records import Broken, Trouble, Updates


def fragments_in(data):
    joiner = SegmentJoiner()
    return [Fragment.decode(raw) for frame in LinkFramer().feed(data) for raw in joiner.take(frame)]


class OpenDevice:
    """An outstation of opendnp3, with three points of every kind. Its own variations are integers with no time."""

    def __init__(self, events=100):
        dnp = self.dnp = peer("opendnp3")
        commanded = self.commanded = []

        class Outputs(dnp.ICommandHandler):
            def Begin(self):
                pass

            def End(self):
                pass

            def Select(self, command, index):
                return dnp.CommandStatus.LOCAL if index == 2 else dnp.CommandStatus.SUCCESS

            def Operate(self, command, index, *how):
                what = command.value if hasattr(command, "value") else (command.opType.name, command.tcc.name)
                commanded.append((index, what, how[-1].name))
                return dnp.CommandStatus.HARDWARE_ERROR if index == 300 else dnp.CommandStatus.SUCCESS

        port, self._manager = free_port(), dnp.DNP3Manager(1)
        self.url, here = f"tcp://127.0.0.1:{port}", dnp.IPEndpoint("127.0.0.1", port)
        channel = self._manager.AddTCPServer("tcp", dnp.LogLevels(0), dnp.ServerAcceptMode.CloseExisting, here, None)
        config = dnp.OutstationStackConfig(dnp.DatabaseConfig(3))
        config.outstation.params.allowUnsolicited = True
        config.outstation.eventBufferConfig = dnp.EventBufferConfig.AllTypes(events)
        self._kept = Outputs(), dnp.IOutstationApplication()
        self.outstation = channel.AddOutstation("rtu", *self._kept, config)
        self.outstation.Enable()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._manager.Shutdown()

    def set(self, index, *measurements):
        changes = self.dnp.UpdateBuilder()
        for measurement in measurements:
            changes.Update(measurement, index)
        self.outstation.Apply(changes.Build())

    def analog(self, value, flags=1, time_ms=0):
        return self.dnp.Analog(value, self.dnp.Flags(flags), self.dnp.DNPTime(time_ms))


class OpenMaster:
    """A master of opendnp3, which keeps every value that it is sent."""

    def __init__(self, port):
        dnp = self.dnp = peer("opendnp3")
        heard = self.heard = []  # the variation's name, the index, the measurement, and whether it came unasked

        class Values(dnp.ISOEHandler):
            def BeginFragment(self, info):
                self.is_unasked = info.unsolicited

            def EndFragment(self, info):
                pass

            def Process(self, info, values):
                heard.extend((info.gv.name, one.index, one.value, self.is_unasked) for one in values)

        self._manager, there = dnp.DNP3Manager(1), [dnp.IPEndpoint("127.0.0.1", port)]
        soon = dnp.TimeDuration.Milliseconds(50)
        retry = dnp.ChannelRetry(soon, soon)
        channel = self._manager.AddTCPClient("tcp", dnp.LogLevels(0), retry, there, "127.0.0.1", None)
        self._values, self._application = Values(), dnp.IMasterApplication()
        self.master = channel.AddMaster("scada", self._values, self._application, dnp.MasterStackConfig())
        self.master.Enable()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._manager.Shutdown()

    def read(self, group, variation):
        self.master.Scan([self.dnp.Header.AllObjects(group, variation)], self._values)

    def operate(self, how, command, index):
        """The name of the status."""
        results = queue.SimpleQueue()
        how(command, index, lambda result: results.put([one.status.name for one in result.to_list()]))
        return results.get(timeout=30)[0]


class PyDevice:
    """A session of py1815, whose events can only be integers. It outlives its connections, as a device does."""

    def __init__(self, values, event_variation=3, static_variation=5, obeys=True, **options):
        self._library = library = peer("py1815")
        self.points = [library.objects.AnalogPoint(value) for value in values]
        self._static_variation, self._obeys = static_variation, obeys
        self.events = library.events.EventBuffers()
        variation = library.objects.AnalogEventVariation(event_variation)
        options = {"unsolicited": True, "need_time": True, "time_sink": print, "events": self.events} | options
        self.session = library.Session(self, analog_event_variation=variation, **options)

    def read(self, headers):
        objects = self._library.objects
        asked = [header.variation for header in headers if header.group == 30 and self._obeys]
        variation = objects.AnalogVariation([*asked, self._static_variation][0])
        return objects.analog_range(0, self.points, variation=variation)

    def set(self, index, value, flags=1, time_ms=None):
        point = self.points[index] = self._library.objects.AnalogPoint(value, flags)
        self.events.record_analog(index, point, event_class=self._library.events.EventClass(2), timestamp_ms=time_ms)

    def answer(self, data):
        return self.session.receive(data) + self.session.initiate()


class Wired:
    """Our master, joined in memory to a function that answers bytes with bytes."""

    def __init__(self, answer, layout, may_write=False, **settings):
        self.answer, self.now_ns = answer, 0
        self.news, self.sent = [], b""
        parsed = layout and Dnp3Map.model_validate(layout)
        self.master = Dnp3Master(Dnp3Settings(**settings), parsed, 0, expire_s=3, may_write=may_write)
        self.exchange()

    def exchange(self):
        while True:
            sent = b"".join(self.master.take_outgoing())
            self.sent += sent
            if not (came := self.answer(sent)):
                return
            self.news += self.master.feed(came, self.now_ns)

    def wait(self, seconds=0.1):
        self.now_ns += round(seconds * 1e9)
        self.news += self.master.tick(self.now_ns)
        self.exchange()

    @property
    def updates(self):
        return [update for one in self.news if isinstance(one, Updates) for update in one.updates]

    @property
    def troubles(self):
        return [one.reason for one in self.news if isinstance(one, Trouble | Broken)]

    @property
    def functions(self):
        return [fragment.function for fragment in fragments_in(self.sent)]
