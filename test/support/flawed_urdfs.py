"""Flaws that real URDFs have, each made in one link of a sound one."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

_TRIANGLE = [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")]
_COLLADA = """<?xml version="1.0"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit name="unit" meter="{unit}"/><up_axis>Z_UP</up_axis></asset>
<library_geometries><geometry id="shape"><mesh>
<source id="places"><float_array id="numbers" count="{numbers}">{values}</float_array>
<technique_common><accessor source="#numbers" count="{points}" stride="3">
<param name="X" type="float"/><param name="Y" type="float"/><param name="Z" type="float"/>
</accessor></technique_common></source>
<vertices id="corners"><input semantic="POSITION" source="#places"/></vertices>
<triangles count="{triangles}"><input semantic="VERTEX" source="#corners" offset="0"/>
<p>{indices}</p></triangles></mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="scene"><node id="node"><instance_geometry url="#shape"/>
</node></visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#scene"/></scene></COLLADA>"""


def _mesh(link):
    return link.find("collision/geometry/mesh")


def _collada(unit):
    def convert(link, folder):
        stl = Path(_mesh(link).get("filename"))
        corners = np.frombuffer(stl.read_bytes()[84:], _TRIANGLE)["corners"].reshape(-1, 3)
        text = _COLLADA.format(
            unit=unit,
            numbers=corners.size,
            points=len(corners),
            triangles=len(corners) // 3,
            values=" ".join(map(str, corners.ravel() / unit)),
            indices=" ".join(map(str, range(len(corners)))),
        )
        (path := folder / f"{stl.stem}-{unit}.DAE").write_text(text)
        _mesh(link).set("filename", str(path))

    return convert


def _nameless_material(link, _):
    visual = '<visual><geometry><sphere radius="1"/></geometry><material/></visual>'
    link.insert(0, ElementTree.fromstring(visual))


def _unknown_second_shape(link, _):
    shape = '<collision><geometry><torus radius="0.1"/></geometry></collision>'
    link.append(ElementTree.fromstring(shape))


MENDED = {
    "a material without a name": _nameless_material,
    "an inertia without ixy": lambda link, _: link.find("inertial/inertia").attrib.pop("ixy"),
    "COLLADA in millimetres": _collada(0.001),
    "COLLADA in inches": _collada(0.0254),
    "a visual shape only": lambda link, _: setattr(link.find("collision"), "tag", "visual"),
}
REFUSED = {
    "one number as the scale": lambda link, _: _mesh(link).set("scale", "1"),
    "an unknown second shape": _unknown_second_shape,
    "a mesh in millimetres": lambda link, _: _mesh(link).set("scale", "1000 1000 1000"),
    "a needless scale": lambda link, _: _mesh(link).set("scale", "0.001 0.001 0.001"),
    "a lost mesh": lambda link, _: _mesh(link).set("filename", "package://absent/lost.stl"),
    "a misspelt tag": lambda link, _: setattr(link.find("collision"), "tag", "collison"),
}
FLAWS = MENDED | REFUSED


def with_flaw(urdf: str, link: str, flaw: str, folder: Path) -> str:
    """`folder` takes any new mesh."""
    robot = ElementTree.fromstring(urdf)
    FLAWS[flaw](robot.find(f"link[@name='{link}']"), folder)
    return ElementTree.tostring(robot, "unicode")
