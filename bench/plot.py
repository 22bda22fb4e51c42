"""Draws the crossings' tables as SVG."""

from collections.abc import Iterator, Mapping

# By way in and way out: the rate, and its ratio to the slower wire alone.
Table = Mapping[tuple[str, str], tuple[float, float]]

WIDTH, HEIGHT, MARGIN = 84, 24, 90
BANDS = [(1.0, "#7fc4a0", "1x or more"), (0.5, "#cfe9d9", "half or more"), (0.0, "#f6b48a", "under half")]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y + 16}" {style}>{words}</text>'


def cell(x: float, y: float, share: float, words: str) -> str:
    colour = next(colour for least, colour, _ in BANDS if round(share, 2) >= least)
    box = f'<rect x="{x + 1}" y="{y + 1}" width="{WIDTH - 2}" height="{HEIGHT - 2}" fill="{colour}"/>'
    return box + text(x + WIDTH / 2, y, words)


def heat_map(title: str, table: Table, top: int) -> Iterator[str]:
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*table, strict=True))
    yield text(6, top, title, 'text-anchor="start" font-weight="bold"')
    for index, name in enumerate(columns):
        yield text(MARGIN + (index + 0.5) * WIDTH, top + HEIGHT, f"to {name}")
    for index, name in enumerate(rows):
        yield text(MARGIN - 6, top + (index + 2) * HEIGHT, name, 'text-anchor="end"')
    for (row, column), (rate, share) in table.items():
        x, y = MARGIN + columns.index(column) * WIDTH, top + (rows.index(row) + 2) * HEIGHT
        yield cell(x, y, share, f"{rate / 1000:,.0f}" + ("" if row == column else f" · {share:.1f}x"))


def heat_maps(tables: Mapping[str, Table]) -> str:
    legend = "Thousands of deliveries a second, and the ratio to the slower wire alone"
    parts = [text(6, 6, legend, 'text-anchor="start"')]
    parts += (cell(MARGIN + (5 + index) * WIDTH, 6, least, words) for index, (least, _, words) in enumerate(BANDS))
    top = 6 + HEIGHT * 3 // 2
    for title, table in tables.items():
        parts += heat_map(title, table, top)
        top += (len({row for row, _ in table}) + 3) * HEIGHT - 10
    size = f'width="{MARGIN + 8 * WIDTH + 6}" height="{top}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11" text-anchor="middle">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
