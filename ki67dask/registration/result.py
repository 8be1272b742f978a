"""A fit in the slides' own pixels: its transform, and the facts for its record."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import cv2
import numpy as np

from ki67dask.geometry import Box
from ki67dask.registration.choice import SlidePieces
from ki67dask.registration.density import grid_points
from ki67dask.registration.graph import Fit
from ki67dask.registration.identity import Match
from ki67dask.registration.pieces import Piece
from ki67dask.registration.transform import Frame, Transform


def to_transform(found: Fit, fixed: Frame, moving: Frame) -> Transform:
    field, own = found.field, found.pairing.fixed_piece
    here, there = (np.array(d.pyramid.scale) for d in (found.pairing.fixed, found.pairing.moving))
    # The nodes are the field's own, unless the fixed slide's pixels are not square.
    step = field.step * here.min()
    counts = np.ceil(np.array(field.box.shape[::-1]) * here / here.min()).astype(int)
    nodes = grid_points(field.origin * here, step, Box(0, 0, *counts.tolist()))
    hull = np.asarray(cv2.convexHull(np.concatenate(own.outlines))[:, 0], np.float32)
    section = field.mask(Piece(own.numbers, (hull,)), rim=2)
    return Transform(
        fixed=fixed,
        moving=moving,
        affine=there[:, None] * field.affine / (*here, 1),
        origin=nodes[0, 0].copy(),
        step_px=float(step),
        shifts=np.asarray(field.at(field.shifts, nodes / here) * here, np.float32),
        confidence=field.at(found.confidence, nodes / here),
        section=field.at(section, nodes / here) >= 0.5,
    )


def describe_fit(found: Fit | None, transform: Transform | None) -> dict[str, Any]:
    """The moving section is the fixed one mirrored left to right if so, then turned clockwise."""
    if not (found and transform):
        keys = ("lead", "rotation_degrees", "mirrored", "scale", "section", "moving_section")
        return {"quality": 0.0} | dict.fromkeys(keys)
    determinant = np.linalg.det(transform.affine[:, :2])
    (a, b), (c, d) = transform.affine[:, :2] * (np.sign(determinant), 1)
    return {
        "quality": round(found.quality, 3),
        "lead": round(found.match.lead, 2),
        "rotation_degrees": round(math.degrees(math.atan2(c - b, a + d)), 2),
        "mirrored": bool(determinant < 0),
        "scale": round(math.sqrt(abs(determinant)), 5),
        "section": found.pairing.fixed_piece.numbers[0],
        "moving_section": found.pairing.moving_piece.numbers[0],
    }


def describe_pieces(
    side: SlidePieces,
    role: Literal["fixed_piece", "moving_piece"],
    matches: Sequence[Match],
    found: Fit | None,
) -> list[dict[str, Any]]:
    """`matches` says if a piece is found on the other slide; None if it was not tried alone."""
    used = getattr(found.pairing, role).numbers if found else ()

    def described(piece: Piece) -> dict[str, Any]:
        own = [m for m in matches if getattr(m.pairing, role).numbers == piece.numbers]
        outline = cv2.approxPolyDP(piece.outlines[0], piece.diagonal / 500, True)[:, 0]
        return {
            "number": piece.numbers[0],
            "registered": piece.numbers[0] in used,
            "matches": any(match.accepted for match in own) if own else None,
            "outline": np.rint(outline * side.density.pyramid.scale).astype(int).tolist(),
        }

    return list(map(described, side.pieces))
