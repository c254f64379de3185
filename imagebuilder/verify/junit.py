"""Check results as JUnit XML, which CI systems display."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from imagebuilder.errors import BadInput
from imagebuilder.inimage.checks.result import CheckResult, count
from imagebuilder.outputs import writing_to

NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
OUR_ROOT = b'<testsuites name="imagebuilder"'


def junit_xml(results_by_image: Mapping[str, Sequence[CheckResult]]) -> str:
    everything = [result for results in results_by_image.values() for result in results]
    root = ElementTree.Element("testsuites", _totals("imagebuilder", everything))
    for image, results in results_by_image.items():
        suite = ElementTree.SubElement(root, "testsuite", _totals(image, results))
        for result in results:
            case = ElementTree.SubElement(
                suite, "testcase", classname=image, name=result.name, time=f"{result.seconds:.2f}"
            )
            if result.status == "passed":
                note = ElementTree.SubElement(case, "system-out")
            else:
                tag = "skipped" if result.status == "skipped" else "failure"
                note = ElementTree.SubElement(case, tag, message=result.detail.partition("\n")[0])
            note.text = result.detail
    ElementTree.indent(root)
    text = NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'


def prepare_junit_file(path: Path, force: bool) -> None:
    """Call it before the checks, so that a bad path costs no time. Only our own report is replaced freely."""
    with writing_to(path, "Give --junit another path."):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise BadInput(f"{path} is not writable.", "Give --junit another path.")
        if path.is_file() and not force:
            with path.open("rb") as file:
                start = file.read(200)
            if start and OUR_ROOT not in start:
                raise BadInput(
                    f"{path} exists and is not a report from imagebuilder.",
                    "Give --junit another path, or add --force to replace it.",
                )


def _totals(name: str, results: Sequence[CheckResult]) -> dict[str, str]:
    return {
        "name": name,
        "tests": str(len(results)),
        "failures": str(count(results, "failed")),
        "errors": "0",
        "skipped": str(count(results, "skipped")),
        "time": f"{sum(result.seconds for result in results):.2f}",
    }
