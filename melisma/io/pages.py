"""Self-contained HTML pages. The templates escape every value, so names and lyrics stay text."""

import base64
import functools
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from melisma.io.text import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, render(Path(__file__).parent / "templates" / template, **values))


def render(template: Path, /, **values: Any) -> str:
    return _environment(template.parent).get_template(template.name).render(**values)


@functools.cache
def _environment(folder: Path) -> Any:
    import jinja2

    loader = jinja2.FileSystemLoader(folder)
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)


def data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def figure_url(figure: "Figure", kind: str = "png") -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format=kind)
    return data_url(picture.getvalue(), f"image/{kind}")
