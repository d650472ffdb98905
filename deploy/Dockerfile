# Build from the repository's root:  docker build -f deploy/Dockerfile -t geobatch .
FROM python:3.14-slim

ARG EXTRAS=aws,hub,raster

# libexpat is the one system library that the wheels of GDAL and osmium do not bring.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 10001 geobatch

COPY pyproject.toml README.md LICENSE /source/
COPY geobatch /source/geobatch
# bokeh draws Dask's dashboard.
RUN pip install --no-cache-dir "/source[${EXTRAS}]" bokeh && rm -rf /source

USER 10001
WORKDIR /home/geobatch
# Writable, because a CPU of another model compiles kernels of its own.
ENV NUMBA_CACHE_DIR=/home/geobatch/.cache/numba
COPY deploy/compile_kernels.py /opt/
RUN python /opt/compile_kernels.py

CMD ["geobatch", "--help"]
