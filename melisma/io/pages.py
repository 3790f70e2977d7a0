"""Self-contained HTML pages. The templates escape every value, so names and lyrics stay text."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from melisma.io.text import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_page(path: Path, template: str, **values: Any) -> None:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent / "templates")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    write_text(path, environment.get_template(template).render(**values))


def data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def figure_url(figure: "Figure", kind: str = "png") -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format=kind)
    return data_url(picture.getvalue(), f"image/{kind}")
