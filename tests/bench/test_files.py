import re

import pytest

from gridbench.bench.files.bench_file import load_bench
from gridbench.core.errors import BadInput

GRID = "sources:\n  grid: {kind: modbus, emulate: {plant: ninebus}}\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("sorces: {}", 1, "did you mean 'sources'"),
        ("sources:\n  a: {kind: modbuss}", 2, "did you mean 'modbus'"),
        ("sources:\n  a:\n    kind: fdr\n    ulr: /dev/x", 4, "did you mean 'url'"),
        ("sources:\n  a:\n    kind: modbus\n    emulate: {profile: bnech}", 4, "did you mean 'bench'"),
        ("sources:\n  a: {kind: mqtt, url: 'mqtt://h', payload: jsn}", 2, "did you mean 'json'"),
        ("sources:\n  a: {kind: mqtt, url: 'mqtt://me:secret@h'}", 2, "secrets come from the environment"),
        ("sources:\n  a: {kind: mqtt, url: 'mqtt://h', topic: 'a/#/b'}", 2, "no topic filter"),
        ("sources:\n  a: {kind: fdr}", 2, "needs `url`"),
        ("sources:\n  a: {kind: fdr, url: 'tcp://h:1'}", 2, "socket://HOST:PORT"),
        ("sources:\n  a: {kind: fdr, url: /dev/x, time_offset: soon}", 2, "not a duration"),
        ("sources:\n  a: {kind: fdr, emulate: {recording: gone.csv}}", 2, "gone.csv: No such file"),
        ("sources:\n  a: {kind: modbus, url: 'tcp://h', map: nine}", 2, "did you mean 'ninebus'"),
        (GRID + "  grid: {kind: fdr}", 3, "already given on line 2"),
        (GRID + "detectors:\n  d: {model: ninebus-hardend, source: grid}", 4, "did you mean 'ninebus-hardened'"),
        (GRID + "detectors:\n  d: {model: ninebus-plain, source: gird}", 4, "did you mean 'grid'"),
        (GRID + "detectors:\n  d: {model: load-change, source: grid}", 4, "it needs frequency"),
        (GRID + "influxdb: {url: 'localhost:8086'}", 3, "http://HOST:PORT"),
        ("sources:\n  a: [unclosed\n", 2, "not valid YAML"),
        ("", 1, "name: value"),
    ],
)
def test_a_wrong_bench_file_is_refused_with_its_line(tmp_path, text, line, cause):
    (tmp_path / "bench.yaml").write_text(text)
    with pytest.raises(BadInput, match=f"bench.yaml, line {line}: .*{re.escape(cause)}") as refusal:
        load_bench("bench.yaml")
    assert "secret@" not in str(refusal.value)


def test_aliases_cannot_exhaust_memory(tmp_path):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    (tmp_path / "bench.yaml").write_text("\n".join(["l0: &l0 [1]", *levels]))
    with pytest.raises(BadInput, match="aliases expand"):
        load_bench("bench.yaml")
