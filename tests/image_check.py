"""Builds the Dockerfile without a Docker engine or a registry, and runs the image. Arguments go to `buildah build`.

DEBIAN_MIRROR, PIP_INDEX_URL and PIP_CERT are taken from the environment, and pip's two stay out of the image.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
STRANGER = 54321
NVRTC = "from cupy.cuda import nvrtc; print('NVRTC', nvrtc.getVersion())"
TRAIN = """import gpuloader as gl
ops = gl.decode(), gl.random_resized_crop(64), gl.random_flip(), gl.normalize()
pipeline = gl.image_folder('gpuloader-demo/images').shuffle().map(*ops).batch(8, layout='NCHW')
print(next(iter(gl.Loader(pipeline)))['image'].shape)"""

# `buildah run` has no read-only root. The mounts end with their namespace.
READ_ONLY = """
root=$1 out=$2 user=$3; shift 3
mount --bind "$root" "$root"
mount -o remount,bind,ro "$root"
mount -t proc proc "$root/proc"
mount -t tmpfs -o mode=755 tmpfs "$root/dev"
for each in null urandom; do touch "$root/dev/$each"; mount --bind "/dev/$each" "$root/dev/$each"; done
mount --bind "$out" "$root/work"
exec chroot --userspec "$user:$user" "$root" env -i -C /work "$@"
"""


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def expect(title, output, *phrases):
    print(f"\n== {title}\n{output}", flush=True)
    for phrase in phrases:
        assert phrase in output, f"{phrase!r} is missing"


def pip_mounts(scratch):
    settings, mounts = ["[global]"], []
    if index := os.environ.get("PIP_INDEX_URL"):
        settings.append(f"index-url = {index}")
    if certificates := os.environ.get("PIP_CERT"):
        settings.append("cert = /run/pip.pem")
        mounts.append(f"--volume={certificates}:/run/pip.pem:ro")
    (scratch / "pip.conf").write_text("\n".join(settings))
    return [*mounts, f"--volume={scratch / 'pip.conf'}:/etc/pip.conf:ro"]


def make_base(buildah):
    container = run(*buildah, "from", "scratch")
    root = Path(run(*buildah, "mount", container))
    run("debootstrap", "--variant=minbase", "bookworm", root, *os.environ.get("DEBIAN_MIRROR", "").split())
    run("chroot", root, "apt-get", "clean")
    run(*buildah, "config", "--env", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    run(*buildah, "commit", "--quiet", "--rm", container, "base")


def check(scratch, arguments):
    buildah = "buildah", "--storage-driver=vfs", f"--root={scratch / 'storage'}", f"--runroot={scratch / 'state'}"
    make_base(buildah)
    options = "--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base", "--tag=gpuloader"
    subprocess.run([*buildah, "build", *options, *pip_mounts(scratch), *arguments, ROOT], check=True)

    config = json.loads(run(*buildah, "inspect", "--type=image", "gpuloader"))["OCIv1"]["config"]
    assert any(re.fullmatch(r"NVIDIA_REQUIRE_CUDA=cuda>=1[23]\.0", each) for each in config["Env"]), config
    container = run(*buildah, "from", "--pull-never", "localhost/gpuloader")
    root = Path(run(*buildah, "mount", container))
    print(f"\n== Unpacked size\n{run('du', '-sh', '--apparent-size', root).split()[0]}")
    assert not any((root / each).exists() for each in ("src", "usr/bin/gcc"))
    assert not any(path.exists() and path.read_bytes() for path in (root / "etc/pip.conf", root / "run/pip.pem"))

    (out := scratch / "out").mkdir()
    out.chmod(0o777)
    entry = config["Entrypoint"]
    stranger = "unshare", "--mount", "sh", "-ec", READ_ONLY, "sh", root, out, STRANGER, *config["Env"]
    assert not run(*stranger, "sh", "-c", "find / -xdev -type d -writable ! -path /work 2>/dev/null; true")
    expect("Any user, read-only root: demo", run(*stranger, *entry, "demo"), "Saved one batch")
    assert (out / "gpuloader-demo" / "contact_sheet.png").stat().st_uid == STRANGER
    expect("Any user, read-only root: doctor", doctor := run(*stranger, *entry, "doctor"), "cupy-cuda", "gives")
    assert "fails to import" not in doctor

    usual = *buildah, "run", "--isolation=chroot", container, "--"
    assert run(*usual, "id", "-u") != "0"
    expect("Own user: demo", run(*usual, *entry, "demo"), "Saved one batch")
    first_batch = run(*usual, "sh", "-c", f'python -c "{TRAIN}" 2>&1')
    expect("Own user: the training recipe", first_batch, "(8, 3, 64, 64)")
    assert "compiling" not in first_batch, "the prebuilt kernels were not used"
    expect("Own user: doctor", run(*usual, *entry, "doctor"), "cupy-cuda", "gives")
    expect("Shipped config", run(*usual, *entry, "explain", "amoebanet_synthetic"), "batch")
    expect("NVRTC, from its wheel", run(*usual, "python", "-c", NVRTC), "NVRTC (1")
    print("\nThe image works.")


if __name__ == "__main__":
    if os.geteuid() or not all(map(shutil.which, ("buildah", "debootstrap"))):
        sys.exit("image-check needs root, and Debian's buildah and debootstrap packages")
    with tempfile.TemporaryDirectory(prefix="gpuloader-image-") as folder:
        check(Path(folder), sys.argv[1:])
