"""Find symbols in a library that this process has loaded, and change what they refer to."""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import struct
from collections.abc import Iterator
from typing import Callable, NamedTuple

from tracetui_probes.libc import libc

_ENTRY = 24  # bytes of a symbol, and of a relocation
_SYMTAB, _RELA, _DYNSYM = 2, 4, 11
_LOCAL_OBJECT = b"\x01\x00"
_SLOT_KINDS = (6, 7, 1025, 1026)  # GLOB_DAT and JUMP_SLOT, on x86_64 and on aarch64
_MAPPING = re.compile(rb"^(\w+)-(\w+) .(.)\S+ \w+ \S+ \d+ *(.*)$", re.M)


class _Mapping(NamedTuple):
    start: int
    end: int
    writable: bool
    path: str


class _Section(NamedTuple):
    name: int
    kind: int
    start: int
    size: int
    link: int
    info: int

    @property
    def end(self) -> int:
        return self.start + self.size


def _mappings() -> list[_Mapping]:
    with open("/proc/self/maps", "rb") as maps:
        return [
            _Mapping(int(start, 16), int(end, 16), writable == b"w", os.fsdecode(path))
            for start, end, writable, path in _MAPPING.findall(maps.read())
        ]


def loaded_path(name: str) -> str | None:
    """Of the library whose file name starts so."""
    return next((m.path for m in _mappings() if os.path.basename(m.path).startswith(name)), None)


class LoadedLibrary:
    """A 64-bit, little-endian ELF library. Its tables run to 100 MB, so they are searched and never parsed."""

    def __init__(self, path: str) -> None:
        self.exports = ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY)
        self._base = ctypes.c_size_t.from_address(self.exports._handle).value  # link_map.l_addr
        with open(path, "rb") as file:
            self._file = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        table, size, count, self._section_names = struct.unpack_from("<Q10xHHH", self._file, 0x28)
        self._sections = [
            _Section(*struct.unpack_from("<II16xQQII", self._file, table + size * index)) for index in range(count)
        ]

    def close(self) -> None:
        self._file.close()

    def _tables(self, kind: int) -> Iterator[tuple[_Section, _Section]]:
        """Symbols, and their names."""
        return ((section, self._sections[section.link]) for section in self._sections if section.kind == kind)

    def _occurrences(self, text: bytes, start: int, end: int) -> Iterator[int]:
        while (start := self._file.find(text, start, end)) >= 0:
            yield start
            start += 1

    def _entries(self, table: _Section, field_offset: int, value: bytes) -> Iterator[int]:
        """The indices of those that have this value in a field."""
        for position in self._occurrences(value, table.start, table.end):
            index, offset = divmod(position - table.start, _ENTRY)
            if offset == field_offset:
                yield index

    def _symbol_index(self, symbols: _Section, names: _Section, name: str) -> int | None:
        for position in self._occurrences(name.encode() + b"\0", names.start, names.end):
            for index in self._entries(symbols, 0, struct.pack("<I", position - names.start)):
                return index
        return None

    def search_names(self, pattern: bytes) -> str | None:
        """The first match among the names that it exports or imports."""
        for _, names in self._tables(_DYNSYM):
            if found := re.compile(pattern).search(self._file, names.start, names.end):
                return found[0].decode()
        return None

    def private_variable(self, name: str) -> int | None:
        """Its address. None if the library has been stripped."""
        for symbols, names in self._tables(_SYMTAB):
            if (index := self._symbol_index(symbols, names, name)) is not None:
                return self._base + int(struct.unpack_from("<8xQ", self._file, symbols.start + index * _ENTRY)[0])
        return None

    def private_variables(self, size: int, is_wanted: Callable[[int], bool]) -> dict[str, int]:
        """The addresses, by name, of those of this size that have an initial value. Few names are read."""
        found, section_names = {}, self._sections[self._section_names]
        data = [self._name(section_names, section.name) for section in self._sections].index(".data")
        for symbols, names in self._tables(_SYMTAB):
            for index in self._entries(symbols, 4, _LOCAL_OBJECT + struct.pack("<H", data)):
                name, value, its_size = struct.unpack_from("<I4xQQ", self._file, symbols.start + index * _ENTRY)
                if its_size == size and is_wanted(self._base + value):
                    found[self._name(names, name)] = self._base + value
        return found

    def _name(self, names: _Section, offset: int) -> str:
        start = names.start + offset
        return self._file[start : self._file.find(b"\0", start)].decode()

    def slots(self, name: str) -> list[int]:
        """Where this library, and no other, keeps the address of a function or a variable."""
        return [
            self._base + struct.unpack_from("<Q", self._file, table.start + entry * _ENTRY)[0]
            for symbols, names in self._tables(_DYNSYM)
            if (index := self._symbol_index(symbols, names, name)) is not None
            for table in self._sections
            if table.kind == _RELA
            for entry in self._entries(table, 12, struct.pack("<I", index))
            if struct.unpack_from("<8xI", self._file, table.start + entry * _ENTRY)[0] in _SLOT_KINDS
        ]


def _protect(address: int, protection: int) -> None:
    if libc.mprotect(ctypes.c_void_p(address - address % mmap.PAGESIZE), ctypes.c_size_t(mmap.PAGESIZE), protection):
        raise OSError(ctypes.get_errno(), "a library's table of addresses cannot be changed")


def unprotect(slot: int) -> None:
    _protect(slot, mmap.PROT_READ | mmap.PROT_WRITE)


def point(slots: list[int], target: int | None) -> None:
    mappings = _mappings()
    for slot in slots:
        unprotect(slot)
        ctypes.c_void_p.from_address(slot).value = target
        if not any(mapping.start <= slot < mapping.end and mapping.writable for mapping in mappings):
            _protect(slot, mmap.PROT_READ)
