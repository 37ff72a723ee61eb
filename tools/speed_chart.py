"""The bar chart of speed.py, as SVG."""

from dataclasses import dataclass
from html import escape

WIDTH, LEFT, TOP, LONGEST, BAR, GROUP = 680, 100, 66, 440, 15, 44
TORCH_COLOR, HALFSTEP_COLOR = "#a0a7b0", "#1f6feb"


@dataclass(frozen=True)
class Bars:
    name: str
    torch_ms: float
    halfstep_ms: float

    @property
    def speedup(self) -> float:
        return self.torch_ms / self.halfstep_ms


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(words)}</text>'


def bar(x: float, y: float, length: float, color: str, label: str) -> str:
    shape = f'<rect x="{x:.0f}" y="{y:.0f}" width="{length:.0f}" height="{BAR}" fill="{color}"/>'
    return shape + text(x + length + 6, y + BAR - 3, label)


def bar_chart(title: str, groups: list[Bars]) -> str:
    """Longer is faster, and PyTorch's bars all have one length."""
    unit = LONGEST / max(1, *(group.speedup for group in groups))
    height = TOP + GROUP * len(groups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"'
        ' font-family="sans-serif" font-size="13" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 24, f"{title} (longer is faster)", ' font-weight="bold"'),
        bar(LEFT, 36, BAR, HALFSTEP_COLOR, "Halfstep"),
        bar(LEFT + 100, 36, BAR, TORCH_COLOR, "PyTorch: torch.compile, fused AdamW and a CUDA graph"),
    ]
    for index, group in enumerate(groups):
        y = TOP + GROUP * index
        ours = f"{group.speedup:.2f}x, {group.halfstep_ms:.2f} ms"
        parts += [
            text(LEFT - 10, y + BAR + 5, group.name, ' text-anchor="end"'),
            bar(LEFT, y, unit * group.speedup, HALFSTEP_COLOR, ours),
            bar(LEFT, y + BAR + 1, unit, TORCH_COLOR, f"{group.torch_ms:.2f} ms"),
        ]
    return "\n".join([*parts, "</svg>\n"])
