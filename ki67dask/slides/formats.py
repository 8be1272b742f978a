"""The suffixes of slides and photographs, including those that cannot be read."""

EXPORT_PHOTOGRAPH = "export it as TIFF or PNG, at its full size"
_EXPORT_SCAN = "export it as SVS, OME-TIFF or DICOM from the scanner's or microscope's software"

CAMERA_RAW = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2"}
_SCANS = (
    *(".isyntax", ".i2syntax", ".kfb", ".kfbf", ".sdpc", ".dyqx", ".tmap", ".mds", ".mdsx", ".csp"),
    *(".dmetrix", ".zyp", ".tron", ".ibl", ".rts", ".sws", ".iris", ".szi", ".fic", ".im3"),
    *(".nd2", ".lif", ".lof", ".zvi", ".oir", ".oib", ".oif", ".ims", ".ozx"),
)
_PHOTOGRAPHS = (".heic", ".heif", ".hif", ".avif", ".jxl", ".jxr", ".wdp", ".psd", ".psb", ".gif")
# With the remedy for each.
UNREAD = dict.fromkeys(_SCANS, _EXPORT_SCAN) | dict.fromkeys(
    (*_PHOTOGRAPHS, ".j2k", ".ppm"), EXPORT_PHOTOGRAPH
)
# A file with one of these suffixes counts as a slide, so it fails if it cannot be read, and is not
# silently skipped. Its content decides which reader opens it.
SLIDE_SUFFIXES = {
    *(".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".ptif", ".ptiff", ".qptiff", ".zif"),
    *(".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".czi", ".avs", ".vsi", ".lsm"),
    *(".dcm", ".zarr", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".jp2", ".jpx"),
    *CAMERA_RAW,
    *UNREAD,
}
