"""Convert with ngff-zarr, to our codec, chunks and levels: TIFF OUT LEVELS"""

import sys

import dask.array
import ngff_zarr
import tifffile
from zarr.codecs import BloscCodec


def main(slide: str, out: str, levels: str) -> None:
    pixels = dask.array.from_zarr(tifffile.imread(slide, aszarr=True), chunks=(2048, 2048, 3))
    multiscales = ngff_zarr.to_multiscales(
        ngff_zarr.to_ngff_image(pixels.transpose(2, 0, 1), dims=("c", "y", "x")),
        [2**level for level in range(1, int(levels))],
        ngff_zarr.Methods.DASK_BIN_SHRINK,
        chunks={"c": 3, "y": 512, "x": 512},
        cache=False,
    )
    shards = {"c": 1, "y": 4, "x": 4}
    codec = BloscCodec(cname="zstd", clevel=1, shuffle="shuffle")
    ngff_zarr.to_ngff_zarr(out, multiscales, "0.5", chunks_per_shard=shards, compressors=[codec])


if __name__ == "__main__":
    main(*sys.argv[1:])
