"""The `gpuloader` command."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import gpuloader as gl
from gpuloader.cli.check import check_images
from gpuloader.cli.check_source import open_data_set, source_options
from gpuloader.cli.demo import run_demo
from gpuloader.cli.doctor import examine
from gpuloader.cli.index import index_shards
from gpuloader.cli.preview import save_preview
from gpuloader.cli.throughput import measure
from gpuloader.cli.understood import understood
from gpuloader.errors import printable

_SUMMARY = (gl.__doc__ or "").partition("\n")[0]
app = typer.Typer(help=_SUMMARY, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Config = Annotated[
    Path, typer.Argument(help="A pipeline in TOML, or the name of a shipped one, such as imagenet_train.")
]
Settings = Annotated[list[str] | None, typer.Option("--set", help="Override a value, as batch.size=64.")]
Seed = Annotated[int, typer.Option(help="Decides order and augmentation.")]
Data = Annotated[str | None, typer.Option(help="The path or URL of the data; overrides the config's.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OSError, RuntimeError, ImportError, gl.SampleError) as error:
        typer.echo(printable(f"error: {error}"), err=True)
        raise typer.Exit(1) from error


@app.command()
def run(
    config: Config,
    data: Data = None,
    settings: Settings = None,
    device: Device = "auto",
    epochs: Annotated[int, typer.Option(min=1, help="How many epochs to run.")] = 1,
    batches: Annotated[int | None, typer.Option(min=1, help="Stop after this many batches.")] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Host threads.", show_default="all cores")] = None,
    seed: Seed = 0,
) -> None:
    """Run a pipeline and report its speed."""
    with _plain_errors():
        pipeline = gl.load_config(config, data, settings or ())
        with gl.Loader(pipeline, device, seed, threads=threads or gl.AUTOTUNE) as loader:
            typer.echo(measure(loader, epochs, batches))


@app.command()
def explain(config: Config, data: Data = None, settings: Settings = None) -> None:
    """Show a pipeline's stages, kernels, output and memory."""
    with _plain_errors():
        typer.echo(gl.load_config(config, data, settings or ()).explain())


@app.command()
def preview(
    config: Config,
    data: Data = None,
    settings: Settings = None,
    out: Annotated[Path, typer.Option("--out", "-o", help="The picture to write.")] = Path("preview.png"),
    count: Annotated[int, typer.Option(min=1, help="The most samples to draw.")] = 24,
    device: Device = "auto",
    seed: Seed = 0,
) -> None:
    """Draw the first batch as the model would see it, with its labels, boxes, masks and keypoints."""
    with _plain_errors():
        drawn = save_preview(gl.load_config(config, data, settings or ()), out, device, seed, count)
    typer.echo(f"Saved {drawn} samples as {out}")


@app.command()
def doctor() -> None:
    """Report the driver, GPU, CuPy and frameworks, and check the pixels. Exits with 1 if a GPU cannot be used."""
    failed = False
    with _plain_errors():
        for finding in examine():
            typer.echo(f"{finding.subject:<11} {finding.state}")
            if finding.fix:
                typer.echo(f"{'':<11} To fix: {finding.fix}")
            failed |= finding.failed
    raise typer.Exit(failed)


@app.command()
def check(
    path: Annotated[
        list[str], typer.Argument(help="A folder, archive, list file or config, images or shards; also URLs and globs.")
    ],
    root: Annotated[str | None, typer.Option(help="The folder that a list's or COCO's paths count from.")] = None,
    image: Annotated[str | None, typer.Option(help="The field or column of the images, or a path's template.")] = None,
    label: Annotated[
        list[str] | None, typer.Option(help='The field or column of the labels, or "none". Repeat it for several.')
    ] = None,
    multi_label: Annotated[str | None, typer.Option(help="What separates several class names in a cell.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="Any other argument of the source, as header=false.")
    ] = None,
    data: Data = None,
) -> None:
    """Say how a data set is understood, read all of it, and report its bad files. Exits with 1 if any is bad."""
    with _plain_errors():
        options = source_options(root, image, label or [], multi_label, settings or [])
        table, definition = open_data_set(path, options, data)
        typer.echo("\n".join(map(printable, understood(table))))
        findings = check_images(table, definition)
    typer.echo(findings.report())
    raise typer.Exit(1 if findings.bad else 0)


@app.command()
def index(
    shards: Annotated[list[str], typer.Argument(help="Paths, URLs, folders, globs or brace ranges of shards.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="The file or URL to write.", show_default="beside the shards")
    ] = None,
    format_name: Annotated[
        str | None, typer.Option("--format", help="webdataset, tfrecord or parquet.", show_default="by the names")
    ] = None,
    image: Annotated[str | None, typer.Option(help="The member or feature of the images.")] = None,
    label: Annotated[str | None, typer.Option(help="The member or feature of the labels.")] = None,
) -> None:
    """Count the samples in each shard, for streaming. Ranks share the work, and a second run goes on from the first."""

    def say(text: str) -> None:
        typer.echo(printable(text), err=True)

    with _plain_errors():
        typer.echo("\n".join(map(printable, index_shards(shards, output, format_name, image, label, say))))


@app.command()
def demo(
    out: Annotated[Path, typer.Option("--out", "-o", help="Where the files go.")] = Path("gpuloader-demo"),
    device: Device = "auto",
) -> None:
    """Draw a small labelled JPEG set, load it, and save a contact sheet."""
    with _plain_errors():
        run_demo(out, device)
