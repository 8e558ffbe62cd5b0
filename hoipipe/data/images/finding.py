"""Finding the photographs and videos in the files and folders that a user names."""

import codecs
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from hoipipe.data.images.decoding import SUFFIXES
from hoipipe.data.images.extras import HEIC, VIDEO
from hoipipe.data.images.image_sources import ImageFolder
from hoipipe.errors import HoipipeError, listing

OUTPUT_MARK = ".hoipipe-pictures"  # a folder that holds this file is our own output
# The suffixes of photographs and videos that are not read, by the format to convert them to
UNREADABLE = {
    "JPEG": (
        ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .k25 .kdc .mef .mos .mrw .nef .nrw "
        ".orf .pef .raf .raw .rw2 .rwl .sr2 .srf .srw .x3f "  # cameras' raw files
        ".apng .avifs .bpg .dcm .dib .dpx .exr .hdr .heics .heifs .insp .j2c .j2k .jp2 .jpf .jpx .jxl "
        ".jxr .mpo .pam .pbm .pcx .pfm .pnm .psb .psd .qoi .tga .wdp .xcf"
    ),
    "MP4": (
        ".266 .360 .amv .av1 .braw .crm .dav .dif .divx .dv .h266 .insv .ivf .m1v .mjpeg .mjpg .mpe "
        ".mpv .mxf .nut .obu .ogm .r3d .rm .rmvb .tod .vro .vvc .wtv .y4m .yuv"
    ),
}
TYPESCRIPT = (".ts", ".mts")  # which MPEG transport streams also end in
UTF16_STARTS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
log = logging.getLogger(__name__)


def _fail(error: OSError) -> None:
    raise HoipipeError(f"{error.filename}: cannot be listed: {error.strerror}")


def _files(folder: Path) -> list[Path]:
    """List every file under `folder`, following each link once.

    Hidden files and folders, such as thumbnails, are skipped, and so is hoipipe's own output.
    """
    files = []
    visited = set()
    for here, folders, names in os.walk(folder, onerror=_fail, followlinks=True):
        if OUTPUT_MARK in names or os.path.realpath(here) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(here))
        folders[:] = sorted(
            name for name in folders if not name.startswith(".") and name != "@eaDir"
        )
        files += [Path(here, name) for name in sorted(names) if not name.startswith(".")]
    return files


def _is_typescript(file: Path) -> bool:
    """Return whether a `.ts` or `.mts` file is text. A video has a zero byte near its start."""
    if file.suffix.lower() not in TYPESCRIPT or not (file.is_file() and os.access(file, os.R_OK)):
        return False
    with file.open("rb") as opened:
        start = opened.read(4096)
    return b"\0" not in start or start.startswith(UTF16_STARTS)


def _photos_in(folder: Path, given: Path) -> list[Path]:
    """List the readable photographs and videos under `folder`, and warn of the unreadable ones."""
    files = [file for file in _files(folder) if not _is_typescript(file)]
    for target, listed in UNREADABLE.items():
        suffixes = set(listed.split())
        if names := [file.name for file in files if file.suffix.lower() in suffixes]:
            log.warning(
                "%s: convert these to %s to include them: %s", given, target, listing(names)
            )
    readable = set(SUFFIXES)
    for extra in (HEIC, VIDEO):
        if extra.installed:
            readable |= extra.suffixes
        elif names := [file.name for file in files if extra.is_for(file)]:
            log.warning("%s: run %s to include these: %s", given, extra.command, listing(names))
    return [file for file in files if file.suffix.lower() in readable]


def find_photos(inputs: Sequence[Path]) -> list[tuple[ImageFolder, str]]:
    """Find the photographs and videos in these files and folders, as (base folder, relative path).

    The base is the input folder. If two files would then share a name, it is the inputs' common parent.
    """
    bases: dict[Path, Path] = {}
    for given in inputs:
        path = Path(os.path.abspath(given))
        if not os.path.lexists(path):
            raise HoipipeError(f"{given}: no such file or folder")
        if path.is_dir():
            for file in _photos_in(path, given):
                bases.setdefault(file, path)
        else:
            bases.setdefault(path, path.parent)
    if not bases:
        looked_for = " ".join(sorted(SUFFIXES))
        extras = f"HEIC and video need {HEIC.command} and {VIDEO.command}"
        raise HoipipeError(f"no photograph in {listing(inputs)}; looked for {looked_for}. {extras}")
    if len({file.relative_to(base) for file, base in bases.items()}) < len(bases):
        common_parent = Path(os.path.commonpath(list(bases.values())))
        bases = dict.fromkeys(bases, common_parent)
    return [(ImageFolder(base), file.relative_to(base).as_posix()) for file, base in bases.items()]
