# From the repository's root:
#   docker build -f deploy/Dockerfile -t bigseg .                      (for GPUs, add --build-arg EXTRAS=s3,cuda13)
#   docker run --rm --user "$(id -u)" -v "$PWD:/data" bigseg demo
#   apptainer build bigseg.sif docker-daemon://bigseg:latest
#   apptainer run --nv bigseg.sif segment mars image.zarr cells.zarr
# Not built by the project, which has had no container engine. CI does install the same package on Python 3.12.
FROM python:3.12-slim
ARG EXTRAS=s3
COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY bigseg /source/bigseg
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[${EXTRAS}]" && rm -r /source
# The image is read-only under Apptainer, and the user may have no home.
ENV NUMBA_CACHE_DIR=/tmp/numba CUPY_CACHE_DIR=/tmp/cupy XDG_CACHE_HOME=/tmp/cache
WORKDIR /data
ENTRYPOINT ["bigseg"]
