# From the repository's root: docker build -f deploy/Dockerfile -t tsde .
# Python and Dask must match the clients' versions: set PYTHON and PINS (see docs/deploy.md).
ARG PYTHON=3.14
FROM python:${PYTHON}-slim

ARG PINS=""
COPY pyproject.toml README.md /src/
COPY tsde /src/tsde
RUN pip install --no-cache-dir "/src[cluster,s3]" ${PINS} \
    && useradd --uid 1000 --no-create-home --home-dir /tmp tsde

# Kernels are compiled for the host CPU, so the image cannot include them. All writes go under
# /tmp, which supports any user id and a read-only root file system.
ENV HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels
USER 1000:1000
WORKDIR /tmp

# Do not default to a scheduler: without TLS it would run code from unauthenticated clients.
CMD ["tsde", "--help"]
