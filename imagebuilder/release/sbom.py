"""An image's packages as a CycloneDX document that Trivy and Grype can scan, and back."""

import json
from importlib import metadata
from typing import Any

from cyclonedx.model import Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from imagebuilder.errors import Refused, require_known_format
from imagebuilder.release.inventory import Inventory, Package

FORMAT = 1
FORMAT_PROPERTY = "imagebuilder:format"
LOCATION = "imagebuilder:location"
ORIGIN = "imagebuilder:origin"
KINDS = {"deb": "apt", "conda": "conda", "pypi": "pip"}


def sbom_text(inventory: Inventory, image: str) -> str:
    name, _, digest = image.partition("@")
    root = Component(type=ComponentType.CONTAINER, name=name, version=digest or None, bom_ref=image)
    # Scanners choose the distribution's advisories by this component.
    system = Component(
        type=ComponentType.OPERATING_SYSTEM, name=inventory.os, version=inventory.os_version, bom_ref="os"
    )
    components = {package: _component(package, inventory) for package in inventory.packages}
    bom = Bom(components=[system, *components.values()])
    bom.metadata.component = root
    bom.metadata.properties.add(Property(name=FORMAT_PROPERTY, value=str(FORMAT)))
    bom.metadata.tools.components.add(
        Component(
            type=ComponentType.APPLICATION, name="imagebuilder", version=metadata.version("imagebuilder")
        )
    )
    bom.register_dependency(system, [each for package, each in components.items() if package.kind == "apt"])
    bom.register_dependency(
        root, [system, *(each for package, each in components.items() if package.kind != "apt")]
    )
    return JsonV1Dot6(bom).output_as_string()


def packages_in(sbom: str) -> tuple[Package, ...]:
    try:
        document = json.loads(sbom)
        found = int(_properties(document["metadata"]).get(FORMAT_PROPERTY, FORMAT))
        require_known_format("The SBOM", found, FORMAT)
        return tuple(sorted(_package(entry) for entry in document["components"] if "purl" in entry))
    except (ValueError, KeyError, TypeError) as error:
        raise Refused(f"The SBOM is not one that imagebuilder wrote: {error!r}.") from None


def _component(package: Package, inventory: Inventory) -> Component:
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
    return Component(
        name=package.name,
        version=package.version,
        purl=purl,
        bom_ref=f"{purl} {package.location}".strip(),  # two prefixes may hold the same package
        properties=[Property(name=name, value=value) for name, value in properties.items() if value],
    )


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
