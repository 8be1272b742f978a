"""Telling a real pixel size from the defaults that programs write when they know none."""

import math
from dataclasses import dataclass

from ki67dask.errors import UsageError

FINEST_MPP = 0.05
COARSEST_MPP = 100.0
SAME_WITHIN = 0.01  # Pixel sizes that differ by a smaller share are one size, rounded otherwise.
MAGNIFICATIONS = (10, 20, 40, 60, 63, 100)
MICROMETRES = {
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["µm", "μm", "um", "\\u00B5m", "micron", "microns", "micrometer"], 1.0),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
    **dict.fromkeys(["in", "inch"], 25_400.0),
}
# Screens, printers, cameras and flatbed scanners use these, or a multiple of 10 up to 9,600.
ODD_DPI = (72, 75, 96, 144, 254, 288, 314, 384, 432, 576)


@dataclass(frozen=True)
class StatedSize:
    """A pixel's width and height in µm, as a file gives them."""

    x: float
    y: float
    source: str
    vouched: bool = False  # ki67dask wrote the file, so the size was checked or given by the user

    @property
    def fault(self) -> str | None:
        """Why it is implausible, to follow "gives its pixel size as"; None if it can."""
        for mpp in (self.x, self.y):
            if not self.vouched and mpp > 0:
                if dpi := _default_dpi(mpp):
                    return f"{mpp:.4g} µm ({dpi} dpi), a default for screens and printers"
                if math.isclose(mpp, 1, rel_tol=1e-6):
                    return "exactly 1 µm, which programs write when they do not know it"
            if not FINEST_MPP <= mpp <= COARSEST_MPP:
                return f"{mpp:.4g} µm, which no slide scanner has"
        if max(self.x, self.y) > 4 * min(self.x, self.y):
            return f"{self.x:.4g} × {self.y:.4g} µm, which no slide scanner has"
        return None


def _default_dpi(mpp: float) -> int | None:
    exact = MICROMETRES["inch"] / mpp
    dpi = round(min(exact, 10**6))
    chosen = dpi % 10 == 0 and dpi <= 9600 and dpi % 127 != 0  # 2,540 dpi is a round 10 µm
    return dpi if abs(exact - dpi) < 0.02 and (chosen or dpi in ODD_DPI) else None


def check_not_magnification(mpp: float, *, given_as: str = "--mpp") -> float:
    """For slides whose nuclei or stains are measured. One to register may be this coarse."""
    if mpp in MAGNIFICATIONS:
        raise UsageError(
            f"{given_as} {mpp:g} looks like a magnification; give the pixel size in µm, from the "
            f"scanner or a stage micrometer (at {mpp:g}×, a scanner's is near {10 / mpp:.2g})."
        )
    return check_given_mpp(mpp, given_as=given_as)


def check_given_mpp(mpp: float, *, given_as: str = "--mpp") -> float:
    if not FINEST_MPP <= mpp <= COARSEST_MPP:
        raise UsageError(
            f"{given_as} {mpp:g} is not a plausible pixel size; give it in µm per pixel, from "
            f"{FINEST_MPP:g} to {COARSEST_MPP:g} (scans are usually near 0.25 or 0.5)."
        )
    return mpp
