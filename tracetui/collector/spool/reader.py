"""The collector's place in a spool."""

from tracetui_probes.spool import Spool


class SpoolReader:
    """Takes a spool's lines in order, frees them, and counts those that it missed."""

    def __init__(self, spool: Spool) -> None:
        self.lost = 0
        """Bytes are counted, so this is an estimate, from the length of the lines that were kept."""
        self._spool = spool
        self._position = self._freed = self._overflows = 0

    def take(self) -> bytes | None:
        """The next whole lines. None if some are missing: call `skip`."""
        overflows = self._spool.header.overflows + self._spool.lines.is_full
        if overflows > self._overflows:
            self._overflows = overflows
            return None
        data = self._spool.lines.read(self._position)
        self._position += len(data or b"")
        self._free()
        return data

    def _free(self) -> None:
        header = self._spool.header
        read_by_all = min(self._position, header.relayed) if header.filter else self._position
        self._spool.lines.free(self._freed, read_by_all)
        self._freed = read_by_all

    def skip(self) -> bytes:
        """Go on from the newest lines, which say where the job is now. Returns every declaration."""
        lines, declarations = self._spool.lines, self._spool.declarations
        missed_from, self._position = self._position, max(lines.recent_line(), self._position)
        kept = lines.read(self._position) or b"\n"
        self.lost += max((self._position - missed_from) * kept.count(b"\n") // len(kept), 1)
        declared, start = b"", declarations.recent_line(declarations.capacity)
        while data := declarations.read(start + len(declared)):
            declared += data
        return declared
