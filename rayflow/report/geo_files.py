"""Points for other tools: GeoJSON and KML."""

import json
import re
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import SubElement

_Rows = list[dict[str, Any]]
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def geojson(rows: _Rows) -> bytes:
    """A row with no position keeps its place, with no geometry."""
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Point", "coordinates": _lon_lat(row)} if _placed(row) else None,
            "properties": {
                name: value for name, value in row.items() if name not in ("lat", "lon")
            },
        }
        for row in rows
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}).encode()


def kml(rows: _Rows, name_column: str) -> bytes:
    pieces = [b'<?xml version="1.0"?><kml xmlns="http://www.opengis.net/kml/2.2"><Document>']
    for row in rows:
        mark = ElementTree.Element("Placemark")
        SubElement(mark, "name").text = _text(row[name_column])
        data = SubElement(mark, "ExtendedData")
        for name, value in row.items():
            if value is not None and name not in ("lat", "lon", name_column):
                SubElement(SubElement(data, "Data", name=name), "value").text = _text(value)
        if _placed(row):
            SubElement(SubElement(mark, "Point"), "coordinates").text = "{},{}".format(
                *_lon_lat(row)
            )
        pieces.append(ElementTree.tostring(mark))
    return b"".join([*pieces, b"</Document></kml>"])


def _text(value: object) -> str:
    return _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", str(value))


def _placed(row: dict[str, Any]) -> bool:
    return row["status"] != "invalid_position" and row["lat"] is not None


def _lon_lat(row: dict[str, Any]) -> tuple[float, float]:
    return round((row["lon"] + 180) % 360 - 180, 8), round(row["lat"], 8)
