"""An image's packages as a CycloneDX document that Trivy and Grype can scan, and back."""

import json
from datetime import UTC, datetime
from importlib import metadata
from operator import itemgetter
from typing import Any
from uuid import uuid4

from packageurl import PackageURL

from imagebuilder.errors import Refused, require_known_format
from imagebuilder.release.inventory import Inventory, Package

FORMAT = 1
FORMAT_PROPERTY = "imagebuilder:format"
LOCATION = "imagebuilder:location"
ORIGIN = "imagebuilder:origin"
KINDS = {"deb": "apt", "conda": "conda", "pypi": "pip"}


def sbom_text(inventory: Inventory, image: str) -> str:
    """As plain JSON: the time that CycloneDX's own library takes grows with the square of the packages."""
    name, _, digest = image.partition("@")
    root = {"bom-ref": image, "name": name, "type": "container"} | ({"version": digest} if digest else {})
    # Scanners choose the distribution's advisories by this component.
    system = {
        "bom-ref": "os",
        "name": inventory.os,
        "type": "operating-system",
        "version": inventory.os_version,
    }
    libraries = {}
    needs: dict[str, set[str]] = {"os": set(), image: {"os"}}
    for package in inventory.packages:
        library = _component(package, inventory)
        libraries[library["bom-ref"]] = library
        needs["os" if package.kind == "apt" else image].add(library["bom-ref"])
    tool = {"name": "imagebuilder", "type": "application", "version": metadata.version("imagebuilder")}
    return json.dumps(
        {
            "components": [*sorted(libraries.values(), key=itemgetter("name", "version", "bom-ref")), system],
            "dependencies": [
                {"dependsOn": sorted(needs[ref]), "ref": ref} if needs.get(ref) else {"ref": ref}
                for ref in sorted(libraries | needs)
            ],
            "metadata": {
                "component": root,
                "properties": [{"name": FORMAT_PROPERTY, "value": str(FORMAT)}],
                "timestamp": datetime.now(UTC).isoformat(),
                "tools": {"components": [tool]},
            },
            "serialNumber": uuid4().urn,
            "version": 1,
            "$schema": "http://cyclonedx.org/schema/bom-1.6.schema.json",
            "bomFormat": "CycloneDX",
            "specVersion": "1.6",
        }
    )


def packages_in(sbom: str) -> tuple[Package, ...]:
    try:
        document = json.loads(sbom)
        found = int(_properties(document["metadata"]).get(FORMAT_PROPERTY, FORMAT))
        require_known_format("The SBOM", found, FORMAT)
        return tuple(sorted(_package(entry) for entry in document["components"] if "purl" in entry))
    except (ValueError, KeyError, TypeError) as error:
        raise Refused(f"The SBOM is not one that imagebuilder wrote: {error!r}.") from None


def _component(package: Package, inventory: Inventory) -> dict[str, Any]:
    properties = {LOCATION: package.location, ORIGIN: package.origin}
    if package.kind == "apt":
        source, source_version = package.source or (package.name, package.version)
        # Advisories name source packages: Grype reads `upstream`, and Trivy its own properties.
        qualifiers = {"arch": package.build, "distro": f"{inventory.os}-{inventory.os_version}"}
        if (source, source_version) != (package.name, package.version):
            qualifiers["upstream"] = f"{source}@{source_version}"
        properties |= {"aquasecurity:trivy:SrcName": source, "aquasecurity:trivy:SrcVersion": source_version}
        purl = PackageURL("deb", inventory.os, package.name, package.version, qualifiers)
    elif package.kind == "conda":
        purl = PackageURL("conda", None, package.name, package.version, {"build": package.build})
    else:
        purl = PackageURL("pypi", None, package.name, package.version)
    url = purl.to_string()
    return {
        "bom-ref": f"{url} {package.location}".strip(),  # two prefixes may hold the same package
        "name": package.name,
        "properties": [{"name": name, "value": value} for name, value in sorted(properties.items()) if value],
        "purl": url,
        "type": "library",
        "version": package.version,
    }


def _package(entry: dict[str, Any]) -> Package:
    purl, properties = PackageURL.from_string(entry["purl"]), _properties(entry)
    qualifiers = purl.qualifiers if isinstance(purl.qualifiers, dict) else {}
    source = (properties.get(f"aquasecurity:trivy:Src{field}") for field in ("Name", "Version"))
    return Package(
        KINDS[purl.type],
        entry["name"],
        entry["version"],
        properties.get(LOCATION, ""),
        qualifiers.get("build") or qualifiers.get("arch", ""),
        tuple(filter(None, source)),
        properties.get(ORIGIN, ""),
    )


def _properties(entry: dict[str, Any]) -> dict[str, str]:
    return {each["name"]: each["value"] for each in entry.get("properties", ())}
