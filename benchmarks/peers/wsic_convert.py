"""Convert with wsic, to our codec, chunks and levels: TIFF OUT LEVELS"""

import os
import sys
from pathlib import Path

from numcodecs import Blosc
from wsic.readers import OpenSlideReader
from wsic.writers import ZarrWriter


def main(slide: str, out: str, levels: str) -> None:
    reader = OpenSlideReader(Path(slide))  # Its TIFF reader did not get through in 24 GB.
    steps = [2**level for level in range(1, int(levels))]
    writer = ZarrWriter(Path(out), reader.shape, (512, 512), pyramid_downsamples=steps, ome=True)
    writer.compressor = Blosc("zstd", 1, blocksize=2**17)
    workers = len(os.sched_getaffinity(0))
    writer.copy_from_reader(reader, workers, (4096, 4096), timeout=600, downsample_method="cv2")


if __name__ == "__main__":
    main(*sys.argv[1:])
