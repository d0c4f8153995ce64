"""C37.118 frames as tshark reads them."""

import re
import subprocess
from pathlib import Path

from support import program

FIGURE = r"\s*(-?[\d.]+(?:e[-+]\d+)?)"
PATTERNS = {
    "fraction": rf"Fraction of second \(raw\):{FIGURE}",
    "frequency": rf"(?:actual frequency|Actual frequency value):{FIGURE}",
    "rocof": rf"Rate of change of frequency:{FIGURE}",
    "magnitude": rf'Phasor #\d+: ".*",{FIGURE}[VA]',
    "angle": rf"∠{FIGURE}°",
    "analog": rf'Analog value #\d+: ".*",{FIGURE}',
    "digital": r"Digital status word #\d+: 0x(\w+)",
}


def by_tshark(path):
    """Each data frame's figures."""
    command = [program("tshark"), "-n", "-r", path, "-O", "synphasor"]
    text = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout
    frames = text.split("IEEE C37.118 Synchrophasor Protocol, ")[1:]
    assert frames
    assert all("[Checksum Status: Good]" in frame for frame in frames)
    assert "Malformed" not in text
    return [
        {
            key: [int(x, 16) if key == "digital" else float(x) for x in re.findall(p, frame)]
            for key, p in PATTERNS.items()
        }
        for frame in frames
        if frame.startswith("Data Frame")
    ]


def as_capture(*frames):
    Path("frames.txt").write_text("".join(f"000000 {frame.hex(' ')}\n" for frame in frames))
    subprocess.run([program("text2pcap"), "-q", "-T", "4712,50000", "frames.txt", "frames.pcapng"], check=True)
    return Path("frames.pcapng")
