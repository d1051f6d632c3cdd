"""The spelling of paths and URLs, also of fsspec's chained ones."""

import os
import re
from typing import NamedTuple

_PROTOCOL = "[a-z][a-z0-9+.-]+"
_CACHE, _ARCHIVE = "simplecache|filecache|blockcache|cached", "zip|tar|libarchive"
_PLAIN = re.compile(f"{_PROTOCOL}://")
_URL = re.compile(f"{_PROTOCOL}(://|::.*://)|({_CACHE}|{_ARCHIVE})::")
_CACHES = re.compile(f"(({_CACHE})(://)?::)*")
# Elsewhere, two colons are part of a name or of an IPv6 address.
_IN_CONTAINER = re.compile(f"(?:((?:{_ARCHIVE})://.*?)|({_PROTOCOL}))::(.+)", re.DOTALL)


class Chain(NamedTuple):
    """As in simplecache::zip://images/a.jpg::s3://bucket/all.zip. An ordinary URL has only a `link`."""

    caches: str  # with their colons
    link: str  # the URL that holds the path
    container: str  # the path or URL of the archive that `link` lies in

    @property
    def protocol(self) -> str:
        return self.link.partition("://")[0]

    def at(self, link: str) -> str:
        return self.caches + link + (self.container and f"::{self.container}")


def is_url(location: str) -> bool:
    return bool(_URL.match(location))


def is_local(location: str) -> bool:
    """Whether the bytes lie on this machine, even if a URL names them."""
    if not is_url(location):
        return True
    chain = split(location)
    return is_local(chain.container) if chain.container else chain.protocol in ("file", "local", "memory")


def is_pattern(link: str) -> bool:
    # In a web address, a question mark starts the query.
    return bool(re.search(r"[*[]" if link.startswith("http") else r"[*[?]", link))


def split(url: str) -> Chain:
    if "::" not in url:
        return Chain("", url, "")
    rest = _CACHES.sub("", url, count=1)
    caches = url.removesuffix(rest)
    if inside := _IN_CONTAINER.fullmatch(rest):
        return Chain(caches, inside[1] or f"{inside[2]}://", inside[3])
    return Chain(caches, rest if _PLAIN.match(rest) else f"file://{rest}", "")


def refuse_command(location: str) -> None:
    if location.startswith("pipe:") and not os.path.exists(location):
        raise ValueError(
            f"{location!r:.200} is a pipe: command, and gpuloader runs no commands; write the path or URL that it "
            "reads, such as 's3://bucket/train-{000..146}.tar' or an https:// address"
        )


def absolute(location: str, folder: str) -> str:
    if not is_url(location):
        if " " in location:  # without one, it is more likely a file's name
            refuse_command(location)
        location = os.path.expanduser(location)
        return location if os.path.isabs(location) else join(folder, location)
    if "::" not in location:
        return location
    chain = split(location)
    if chain.container:
        return chain._replace(container=absolute(chain.container, folder)).at(chain.link)
    rest = location.removeprefix(chain.caches)
    return location if is_url(rest) else chain.caches + absolute(rest, folder)


def join(folder: str, relative: str) -> str:
    """For a folder's path or URL."""
    if "::" not in folder or not is_url(folder):
        return os.path.join(folder, relative)
    chain = split(folder)
    return chain.at(os.path.join(chain.link, relative))


def parent(location: str) -> str:
    if not is_url(location):
        return os.path.dirname(location)
    chain = split(location)
    link = chain.link.partition("?")[0] if chain.protocol.startswith("http") else chain.link
    return chain.at(f"{chain.protocol}://{os.path.dirname(link.partition('://')[2].rstrip('/'))}")


def relative(location: str, folder: str) -> str:
    """The path of a file that a listing of the folder gave."""
    if not is_url(location):
        return os.path.relpath(location, folder)
    link, start = split(location).link, os.path.join(split(folder).link, "")
    if not link.startswith(start):  # a store lists names in its own spelling
        from fsspec.core import strip_protocol

        link, start = strip_protocol(link), os.path.join(strip_protocol(start), "")
    return link.removeprefix(start)
