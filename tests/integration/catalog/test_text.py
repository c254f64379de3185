"""Text from labels, records and SBOMs stays text."""

import json
from dataclasses import replace
from html.parser import HTMLParser

from hypothesis import example, given, settings
from hypothesis import strategies as st

from imagebuilder.inimage.checks.result import CheckResult
from imagebuilder.release.catalog.collect import entry_for
from imagebuilder.release.catalog.index import Index
from imagebuilder.release.catalog.pages import site_files
from imagebuilder.release.notes import Blob, Device
from tests.integration.catalog import shelf

PIECES = [
    "<",
    ">",
    "'",
    '"',
    "&",
    "&lt;",
    "</title>",
    "</script>",
    "<b>",
    "<!--",
    "{{ 7*7 }}",
    "\\",
    " x=",
    "/",
]
TEXTS = st.lists(
    st.sampled_from(PIECES) | st.characters(categories=["L", "N", "P", "S"], exclude_characters=","),
    max_size=8,
)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.markup, self.text, self.answers = [], "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        acting = ("class", "href", "src", "id")
        self.markup.append((tag, [(name, value if name in acting else "") for name, value in attributes]))
        self.answers += [json.loads(value) for name, value in attributes if name == "data-answers"]

    def handle_data(self, data):
        self.text += data


def pages_with(catalog, text, gaudi):
    """The text is in every label, and in each free field of a record and an SBOM."""
    old = catalog.published["gaudi" if gaudi else "v100"]
    labels = dict.fromkeys([*old.release.labels, "imagebuilder.extensions"], text)
    image = shelf.relabelled(old, labels | {"imagebuilder.omitted_ops": json.dumps({text: text})})
    checks = tuple(CheckResult(text, status, text) for status in ("passed", "skipped", "failed"))
    devices = (Device(type=image.device_types[0], name=text),)
    run = old.records[0].model_copy(update={"checks": checks, "devices": devices})
    package = {"name": text, "version": text, "purl": "pkg:pypi/name@1"}
    image = with_sbom(catalog, replace(image, records=(run,)), [package])
    entry = entry_for(catalog.repository, image, [with_sbom(catalog, image, [])], None)
    files = site_files(Index(repository=catalog.repository.name, generated=shelf.MONDAY, images=[entry]))
    return [Page(files[name]) for name in ("index.html", entry.pages[0])]


def with_sbom(catalog, image, components):
    stored = catalog.repository.put_blob(json.dumps({"metadata": {}, "components": components}).encode())
    sbom = Blob(digest=stored.digest, size=stored.size)
    return replace(image, release=image.release.model_copy(update={"sbom": sbom}))


def test_text_changes_no_markup(catalog):
    plain = {gaudi: pages_with(catalog, "plain", gaudi) for gaudi in (False, True)}

    @settings(max_examples=15)
    @given(TEXTS, st.booleans())
    @example(PIECES, False)
    @example(PIECES, True)
    def check(pieces, gaudi):
        text = f"x{''.join(pieces)}x"
        for page, expected in zip(pages_with(catalog, text, gaudi), plain[gaudi], strict=True):
            assert page.markup == expected.markup
            assert page.text == expected.text.replace("plain", text)
            assert page.answers[0]["table"] == expected.answers[0]["table"]

    check()
