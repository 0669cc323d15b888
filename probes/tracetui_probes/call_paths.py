"""Know a function's call again by the addresses on its stack. This runs at every step."""

from __future__ import annotations

import sys
from types import CodeType, FrameType

_MOST_CALLS = 2000
_CALLING = "/tensorflow/python/eager/"
"""These files only pass a call on, and their frames are most of the stack. Looking at a frame has a cost."""
_OWN_FRAMES = 3  # this module's, the hook's and the wrapper's


def _path(frame: FrameType | None, *start: object) -> tuple[object, ...]:
    path = list(start)
    while frame is not None:
        path += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    return tuple(path)


class CallPaths:
    """The site of each path that has led to a call. A hook itself must call these methods."""

    def __init__(self) -> None:
        self._sites: dict[tuple[object, ...], tuple[int, list[CodeType]]] = {}
        """The codes are kept, so that their ids stay theirs."""
        self._depths: dict[bytes, list[int]] = {}
        """By function: where the outermost frame that only passes the call on has been found."""

    def find(self, name: bytes, nested: bool) -> int | None:
        for depth in self._depths.get(name, ()):
            try:
                frame = sys._getframe(depth)
            except ValueError:
                continue
            if known := self._sites.get(_path(frame, name, nested, depth)):
                return known[0]
        return None

    def add(self, name: bytes, nested: bool, site: int) -> None:
        if len(self._sites) > _MOST_CALLS:
            self._sites.clear()
            self._depths.clear()
        depth, frame = _OWN_FRAMES, sys._getframe(_OWN_FRAMES)
        while frame.f_back and _CALLING in frame.f_back.f_code.co_filename:
            depth, frame = depth + 1, frame.f_back
        # The latest comes first, since a function's first call takes another way through TensorFlow.
        self._depths[name] = [depth, *(other for other in self._depths.get(name, ()) if other != depth)]
        path, codes = _path(frame, name, nested, depth), [frame.f_code]
        while frame.f_back:
            frame = frame.f_back
            codes.append(frame.f_code)
        self._sites[path] = site, codes
