# One image for the client, the scheduler and the workers. From the repository's root:
#
#   docker build -f deploy/Dockerfile -t ki67dask .
#   docker build -f deploy/Dockerfile -t ki67dask:gpu --build-arg TORCH_INDEX=https://pypi.org/simple .
#
# Give --build-arg PYTHON=3.12 or the like to match a client outside the image.
ARG PYTHON=3.11
FROM python:${PYTHON}-slim

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore

# PyPI's PyTorch brings several GB of CUDA libraries, which only GPU workers need.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY constraints.txt /src/
RUN pip install --constraint /src/constraints.txt --index-url "$TORCH_INDEX" torch

COPY pyproject.toml README.md /src/
COPY ki67dask /src/ki67dask
RUN pip install --constraint /src/constraints.txt '/src[kubernetes,s3]' && rm -r /src

# A worker has one thread, and keeps the memory that a network's layers reuse.
ENV OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1 \
    MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432

# Some clusters, such as GKE, mount the NVIDIA driver here and leave the image to look for it.
ENV PATH=$PATH:/usr/local/nvidia/bin LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

# Any user will do, so that results belong to whoever owns the mounted folder.
ENV HOME=/tmp USER=ki67dask
USER 1000:1000
WORKDIR /data
CMD ["ki67dask", "--help"]
