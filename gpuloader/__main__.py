from gpuloader.cli import app

app(prog_name="gpuloader")
