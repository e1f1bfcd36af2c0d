"""Draws latency and bandwidth against message size, as SVG."""
import math
from collections.abc import Callable

# For each MPI, the nanoseconds that a message of each size takes.
Curves = dict[str, dict[int, float]]

WIDTH, HEIGHT, LEFT, TOP = 370, 280, 62, 56
STYLES = {
    "openmpi": ("Open MPI", "#0072b2"),
    "ompi+ucx": ("Open MPI, UCX", "#009e73"),
    "mpich": ("MPICH", "#999999"),
    "dunlin": ("Dunlin", "#d55e00"),
}


def text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>'


def line(points: list[tuple[float, float]], colour: str, width: float) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def panel(left: float, title: str, curves: Curves, value: Callable[[int, float], float]) -> list[str]:
    """Both axes are logarithmic."""
    points = {name: [(size, value(size, time)) for size, time in curve.items() if math.isfinite(time)]
              for name, curve in curves.items()}
    sizes, values = zip(*(point for curve in points.values() for point in curve))
    low, high = math.floor(math.log10(min(values))), math.ceil(math.log10(max(values)))

    def x(size: int) -> float:
        return left + WIDTH * math.log(size / min(sizes)) / math.log(max(sizes) / min(sizes))

    def y(height: float) -> float:
        return TOP + HEIGHT * (high - math.log10(height)) / (high - low)

    parts = [text(left + WIDTH / 2, TOP - 10, title)]
    for height in (10.0**power for power in range(low, high + 1)):
        parts.append(line([(left, y(height)), (left + WIDTH, y(height))], "#dddddd", 1))
        parts.append(text(left - 6, y(height) + 4, f"{height:g}", "end"))
    for size in (1 << power for power in range(3, 31, 3) if min(sizes) <= 1 << power <= max(sizes)):
        unit = (size.bit_length() - 1) // 10
        parts.append(line([(x(size), TOP), (x(size), TOP + HEIGHT)], "#dddddd", 1))
        parts.append(text(x(size), TOP + HEIGHT + 16, f"{size >> 10 * unit} {('B', 'KiB', 'MiB', 'GiB')[unit]}"))
    for name, curve in points.items():
        parts.append(line([(x(size), y(height)) for size, height in curve], STYLES[name][1], 2))
    return parts


def draw(latency: Curves, bandwidth: Curves) -> str:
    width, height = 2 * (LEFT + WIDTH) + 30, TOP + HEIGHT + 30
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for place, name in enumerate(latency):
        (label, colour), left = STYLES[name], LEFT + 160 + 130 * place
        parts += [line([(left, 14), (left + 20, 14)], colour, 2), text(left + 25, 18, label, "start")]
    parts += panel(LEFT, "Ping-pong, µs one way (lower is better)", latency, lambda _, time: time / 1000)
    parts += panel(2 * LEFT + WIDTH, "Stream, GB/s (higher is better)", bandwidth, lambda size, time: size / time)
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">'
    return "\n".join([head, *parts, "</svg>\n"])
