"""`pcnn normals`."""

from pathlib import Path

from pcnn_triton import io, pictures
from pcnn_triton.commands import console
from pcnn_triton.errors import InputError
from pcnn_triton.normals import estimate_normals


def run(
    source: Path,
    out: Path,
    viewpoint: tuple[float, float, float] | None = None,
    up: str | None = None,
    picture: Path | None = None,
    device: str | None = None,
) -> None:
    chosen = console.choose_device(device)
    if picture:
        pictures.check_drawable(picture)
    file = console.read_file(source)
    io.check_writable(out, file)
    with console.progress("Estimating") as update:
        try:
            normals = estimate_normals(
                file.points, viewpoint=viewpoint, up=up, device=chosen, progress=lambda done: update(done, 1)
            )
        except ValueError as error:
            raise InputError(f"{source}: {error}") from error
    io.write(out, file.with_normals(normals.astype("float32")))
    finite = file.finite
    console.note(f"Wrote {out}, with {int(finite.sum()):,} normals.")
    if picture:
        panel = pictures.Panel(source.name, file.points[finite], pictures.normal_colours(normals[finite]))
        pictures.draw_clouds(picture, [panel], up, inches=8)
