# docs/deployment.md describes the build arguments and the run flags.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS runtime
RUN command -v python3 || ( \
        apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3 ca-certificates \
        && apt-get clean && rm -rf /var/lib/apt/lists/* )

FROM runtime AS build
RUN python3 -c 'import ensurepip' 2>/dev/null || ( \
        apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends python3-venv )
# Python 3.11's own pip cannot resolve PyTorch's pin of the CUDA toolkit beside ours.
RUN python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir --upgrade pip
ARG CUDA=13
ARG FRAMEWORK=none
ARG EXTRAS=
COPY . /src
# PyPI's PyTorch is for CUDA 13 from 2.11 on. It goes first, or pip takes the newest toolkit and an old PyTorch.
RUN extras="cuda$CUDA${EXTRAS:+,$EXTRAS}" \
    && case "$CUDA,$FRAMEWORK" in \
        1[23],none) set -- "/src[$extras]" ;; \
        12,torch) set -- "/src[$extras,torch]" "torch<2.11" ;; \
        13,torch) set -- "/src[$extras,torch]" && /opt/venv/bin/pip install --no-cache-dir torch ;; \
        1[23],jax) set -- "/src[$extras,jax]" "jax[cuda$CUDA]" ;; \
        12,tensorflow) set -- "/src[$extras,tensorflow]" "tensorflow[and-cuda]" ;; \
        *) echo "CUDA is 12 or 13; FRAMEWORK is none, torch, jax or, with CUDA=12, tensorflow" >&2; exit 1 ;; \
    esac \
    && /opt/venv/bin/pip install --no-cache-dir "$@"
RUN NUMBA_CACHE_DIR=/tmp/numba /opt/venv/bin/python -m gpuloader.cli.prebuild

FROM runtime
COPY --from=build /opt/venv /opt/venv
COPY examples /opt/examples
RUN mkdir -p /cache /work && chmod 1777 /cache /work
ARG CUDA=13
# Numba, CuPy and gpuloader cache under HOME and do without if it is read-only, whereas a read-only CUPY_CACHE_DIR
# would break CuPy. USER is for libraries that ask the name of a user id which /etc/passwd lacks.
# Some clusters mount the driver under /usr/local/nvidia.
ENV PATH=/opt/venv/bin:$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    HOME=/cache \
    USER=gpuloader \
    PYTHONUNBUFFERED=1 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    NVIDIA_REQUIRE_CUDA="cuda>=$CUDA.0"
# CuPy compiles in a temporary folder, also under --read-only.
VOLUME /tmp
USER 10001:10001
WORKDIR /work
ENTRYPOINT ["gpuloader"]
CMD ["--help"]
