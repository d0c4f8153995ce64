"""Lays a diagram out by itself, and draws it as SVG. Each part has its ID, by which a page can mark it."""

from collections.abc import Collection, Mapping
from functools import lru_cache

import numpy as np
from markupsafe import Markup, escape

from gridbench.core.arrays import Floats
from gridbench.core.diagrams import Diagram

WIDTH, HEIGHT, MARGIN = 400, 270, 16
TIE_LENGTH = 0.6  # from a generator to its bus, where a line is 1
ROUNDS = 150
MOST_NUMBERED = 70  # nodes; with more, a bus's number is only its tooltip


def as_svg(diagram: Diagram, marks: Mapping[str, Collection[str]] | None = None) -> Markup:
    """`marks` gives the parts that are `true`, `detected`, `attacked` or `suspect`."""
    ids = tuple(node.id for node in diagram.nodes)
    places = dict(zip(ids, _places(ids, tuple(diagram.lines.values())).tolist(), strict=True))
    radius = float(np.clip(55 / np.sqrt(len(ids)), 2.5, 11))

    def part(name: str, kind: str, shapes: str) -> str:
        classes = " ".join([kind, *(mark for mark, parts in (marks or {}).items() if name in parts)])
        return f'<g class="{classes}" data-part="{escape(name)}"><title>{escape(name)}</title>{shapes}</g>'

    parts = []
    for name, (first, second) in diagram.lines.items():
        path = 'd="M{:.1f} {:.1f}L{:.1f} {:.1f}"'.format(*places[first], *places[second])
        parts.append(part(name, "line", f'<path class="halo" {path}/><path class="body" {path}/>'))
    for node in diagram.nodes:
        x, y = places[node.id]
        centre = f'cx="{x:.1f}" cy="{y:.1f}"'
        shapes = f'<circle class="halo" {centre} r="{radius + 5:.1f}"/>'
        if node.has_load:
            shapes += f'<path class="load" d="M{x:.1f} {y + radius + 6:.1f}l-3 -5h6z"/>'
        shapes += f'<circle class="body" {centre} r="{radius:.1f}"/>'
        if len(ids) <= MOST_NUMBERED:
            shapes += f'<text x="{x:.1f}" y="{y:.1f}" font-size="{1.15 * radius + 1:.1f}">{escape(node.text)}</text>'
        parts.append(part(node.id, node.kind, shapes))
    head = f'<svg class="one-line" viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="One-line diagram">'
    return Markup(f"{head}{''.join(parts)}</svg>")


@lru_cache(maxsize=8)
def _places(ids: tuple[str, ...], lines: tuple[tuple[str, str], ...]) -> Floats:
    """By stress majorisation: two nodes lie about as far apart as the shortest path between them is long."""
    distance = _distances(ids, lines)
    centred = distance**2 - (distance**2).mean(axis=0)
    sizes, axes = np.linalg.eigh((centred.mean(axis=1, keepdims=True) - centred) / 2)
    places = axes[:, :-3:-1] * np.sqrt(np.abs(sizes[:-3:-1])) + np.random.default_rng(0).normal(0, 0.05, (len(ids), 2))
    weight = np.divide(1, distance**2, out=np.zeros_like(distance), where=distance > 0)
    points = places @ [1, 1j]
    for _ in range(ROUNDS):
        apart = points[:, None] - points
        points = (weight * (points + distance * apart / (np.abs(apart) + 1e-9))).sum(axis=1) / weight.sum(axis=1)
    places = np.c_[points.real, points.imag]
    places = (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9)
    return MARGIN + places * [WIDTH - 2 * MARGIN, HEIGHT - 2 * MARGIN]


def _distances(ids: tuple[str, ...], lines: tuple[tuple[str, str], ...]) -> Floats:
    rows = {name: row for row, name in enumerate(ids)}
    distance = np.where(np.eye(len(ids)), 0, np.inf)
    for first, second in lines:
        ends = [rows[first], rows[second]]
        distance[ends, ends[::-1]] = TIE_LENGTH if first.startswith("gen") else 1
    for via in range(len(ids)):
        distance = np.minimum(distance, distance[:, via, None] + distance[via])
    return np.where(np.isinf(distance), distance[np.isfinite(distance)].max() + 1, distance)  # between islands
