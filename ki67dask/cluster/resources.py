"""What a worker has, and needs."""

GPU = "GPU"  # the resource that a worker declares: dask worker --resources GPU=1
TESTED_GPU = "ki67dask-gpu"  # one for each thread of a worker whose GPU has run a convolution
GPU_THREADS = 8  # Beside a GPU, these decode tiles and measure nuclei, so that it need not wait.
WORKER_BYTES = 1.25 * 2**30  # PyTorch, one block and one batch, with room to spare
WORKER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")},
    "OPENCV_FOR_THREADS_NUM": "1",
    # Dask has glibc hand back memory at once, so each layer of a network would fault it in again.
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
}
