"""The `gpuloader` command."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import gpuloader as gl
from gpuloader.cli.check import check_images
from gpuloader.cli.check_source import open_data_set
from gpuloader.cli.demo import run_demo
from gpuloader.cli.throughput import measure

app = typer.Typer(help=gl.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Config = Annotated[Path, typer.Argument(help="A pipeline in TOML.")]
Data = Annotated[str | None, typer.Option(help="The path or URL of the data; overrides the config's.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, RuntimeError, ImportError, gl.SampleError) as error:
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from error


@app.command()
def run(
    config: Config,
    data: Data = None,
    device: Device = "auto",
    epochs: Annotated[int, typer.Option(min=1, help="Passes over the data.")] = 1,
    batches: Annotated[int | None, typer.Option(min=1, help="Stop after this many batches.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Host threads.", show_default="all cores")] = None,
    seed: Annotated[int, typer.Option(help="Decides order and augmentation.")] = 0,
) -> None:
    """Run a pipeline and report its speed."""
    with _plain_errors():
        pipeline = gl.load_config(config, data)
        with gl.Loader(pipeline, device, seed, threads=threads or gl.AUTOTUNE) as loader:
            typer.echo(measure(loader, epochs, batches))


@app.command()
def explain(config: Config, data: Data = None) -> None:
    """Show a pipeline's stages, kernels and output."""
    with _plain_errors():
        typer.echo(gl.load_config(config, data).explain())


@app.command()
def check(
    path: Annotated[list[str], typer.Argument(help="A folder, a list file, images or shards; also URLs and globs.")],
    root: Annotated[str | None, typer.Option(help="The folder that a list's paths count from.")] = None,
    image: Annotated[str | None, typer.Option(help="The field or column of the images.")] = None,
    label: Annotated[str | None, typer.Option(help='The field or column of the labels, or "none".')] = None,
) -> None:
    """Read a whole data set, and report its bad files, formats, sizes and classes. Exits with 1 if any is bad."""
    with _plain_errors():
        findings = check_images(open_data_set(path, root, image, label))
    typer.echo(findings.report())
    raise typer.Exit(1 if findings.bad else 0)


@app.command()
def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="Where the files go.")] = Path("gpuloader-demo"),
    device: Device = "auto",
) -> None:
    """Draw a small labelled JPEG set, load it, and save a contact sheet."""
    with _plain_errors():
        run_demo(out, device)
