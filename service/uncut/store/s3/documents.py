"""Reads and writes S3's XML."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import unquote_plus
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from uncut.store.base import ExpiryRule

_NAMESPACE = "http://s3.amazonaws.com/doc/2006-03-01/"
# A third of a listing. Dropping it is cheaper than parsing it.
_UNUSED = re.compile(rb"<(?:LastModified|StorageClass)>[^<]*+</[^>]*+>")


class ObjectVersion(NamedTuple):
    key: str
    id: str | None = None  # None stands for whichever is current


class XmlDocument:
    """Raises ValueError for whatever is malformed."""

    def __init__(self, body: bytes) -> None:
        try:
            self._root = ElementTree.fromstring(_UNUSED.sub(b"", body))
        except ElementTree.ParseError:
            raise ValueError("not XML") from None
        # Stores differ in their namespace, and ElementTree's wildcard for it is slow.
        namespace, brace, self.kind = self._root.tag.rpartition("}")
        self._namespace = namespace + brace
        self._is_url_encoded = self.text("EncodingType") == "url"

    def text(self, name: str, within: Element | None = None) -> str:
        return (self._root if within is None else within).findtext(self._namespace + name, "")

    def objects(self) -> list[tuple[str, int, str]]:
        """The key, size and ETag of each."""
        key, size, etag = (self._namespace + name for name in ("Key", "Size", "ETag"))
        return [
            (
                self._decoded(item.findtext(key, "")),
                int(item.findtext(size, "")),
                item.findtext(etag, "").strip('"'),
            )
            for item in self._all("Contents")
        ]

    def folders(self) -> list[str]:
        return [self._decoded(self.text("Prefix", item)) for item in self._all("CommonPrefixes")]

    def versions(self) -> list[ObjectVersion]:
        return [
            ObjectVersion(
                self._decoded(self.text("Key", item)), self.text("VersionId", item) or None
            )
            for item in self._all("Version") + self._all("DeleteMarker")
        ]

    def next_page(self) -> dict[str, str] | None:
        """The parameters that continue a listing."""
        if self.text("IsTruncated") != "true":
            return None
        marks = {
            "continuation-token": self.text("NextContinuationToken"),
            "key-marker": self._decoded(self.text("NextKeyMarker")),
            "version-id-marker": self.text("NextVersionIdMarker"),
        }
        if not any(marks.values()):
            raise ValueError("a listing breaks off")
        return {name: mark for name, mark in marks.items() if mark}

    def deleted_keys(self) -> set[str]:
        """Those of which a bulk delete removed all that was asked."""
        done, failed = ({self.text("Key", i) for i in self._all(n)} for n in ("Deleted", "Error"))
        return done - failed

    def expiry_rules(self, store_prefix: str) -> Iterator[ExpiryRule]:
        for rule in self._all("Rule"):
            days, date = (rule.findtext(f"{{*}}Expiration/{{*}}{n}") for n in ("Days", "Date"))
            prefix = rule.findtext(".//{*}Prefix", "")
            if (
                self.text("Status", rule) == "Enabled"
                and (days or date)
                and not rule.findtext(".//{*}Tag/{*}Key")  # Uncut tags nothing
                and (prefix.startswith(store_prefix) or store_prefix.startswith(prefix))
            ):
                yield ExpiryRule(
                    self.text("ID", rule),
                    prefix[len(store_prefix) :],
                    int(days) if days else None,
                    int(datetime.fromisoformat(date).timestamp() * 1000) if date else None,
                )

    def _all(self, name: str) -> list[Element]:
        return self._root.findall(self._namespace + name)

    def _decoded(self, key: str) -> str:
        return unquote_plus(key) if self._is_url_encoded and ("%" in key or "+" in key) else key


def bulk_delete(versions: Sequence[ObjectVersion]) -> bytes:
    root = Element("Delete", xmlns=_NAMESPACE)
    for version in versions:
        item = ElementTree.SubElement(root, "Object")
        ElementTree.SubElement(item, "Key").text = version.key
        if version.id:
            ElementTree.SubElement(item, "VersionId").text = version.id
    return ElementTree.tostring(root, "unicode").encode()
