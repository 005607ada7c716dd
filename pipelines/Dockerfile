# The BIDS App. From the repository's root: docker build -f pipelines/Dockerfile -t nilearn-glag .
# Python 3.14, because MATLAB 7.3 files need h5py, which has no build for 3.15.
FROM python:3.14-slim

COPY pyproject.toml README.md LICENSE /source/
COPY nilearn_glag /source/nilearn_glag
RUN pip install --no-cache-dir "/source[dask]" && rm -r /source

# Apptainer runs the image read-only and as the calling user, so caches go to /tmp.
ENV NUMBA_CACHE_DIR=/tmp/numba MPLCONFIGDIR=/tmp/matplotlib
USER 1000
WORKDIR /tmp
ENTRYPOINT ["nilearn-glag", "run"]
CMD ["--help"]
