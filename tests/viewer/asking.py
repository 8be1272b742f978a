"""Requests to a running viewer, as its page makes them."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from tests.scenes import ring


def fetch(url, body=None, **headers):
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc)) as connection:
        method = "GET" if body is None else "POST"
        connection.request(method, f"{parts.path}?{parts.query}", body, headers)
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def read(url, body=None):
    return json.loads(fetch(url, body)[1])


def address(viewer, number=0):
    return viewer.url + read(viewer.url + "slides")["slides"][number]["id"]


def box(*corners):
    return {"type": "Polygon", "coordinates": [ring(*corners)]}


def edit(slide, kind, **given):
    """The slide's edits and running figures afterwards."""
    state = read(f"{slide}/edits", json.dumps({"kind": kind, **given}))
    assert "error" not in state, state
    return state


def draw(slide, name, *corners, include=True):
    return edit(slide, "shapes", shapes={name: {"include": include, "area": box(*corners)}})


def counts(figures):
    return figures["positive"], figures["negative"]
