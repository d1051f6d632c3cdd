"""The demo: the training recipe on a data set that it draws itself."""

from pathlib import Path

import typer

import gpuloader as gl
from gpuloader.cli.preview import save_preview
from gpuloader.cli.shapes import draw_data_set
from gpuloader.cli.throughput import measure


def run_demo(folder: Path, device: str) -> None:
    images, sheet = folder / "images", folder / "contact_sheet.png"
    typer.echo(f"Drew {draw_data_set(images)} JPEGs in {images}\n")
    pipeline = (
        gl.image_folder(images)
        .shuffle()
        .map(gl.decode(), gl.random_resized_crop(128, scale=(0.5, 1.0)), gl.random_flip())
        .batch(32, drop_remainder=True)
    )
    typer.echo(f"{pipeline.explain()}\n")
    with gl.Loader(pipeline, device) as loader:
        typer.echo(measure(loader, epochs=2))
        device = loader.device
    save_preview(pipeline, sheet, device, seed=0, count=32)
    typer.echo(f"Saved one batch as {sheet}")
