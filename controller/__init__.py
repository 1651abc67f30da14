"""The public API for writing controllers. Modules that are not listed here are private."""

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.owner import NotReady, Owner, Template
from slicekit.controller.api.sources import Members, Polled, Selection
from slicekit.controller.crd.constraints import Column, Rule, Schema
from slicekit.controller.crd.resources import custom_resource
from slicekit.controller.kinds import NODE, POD, SERVICE, Kind, Object
from slicekit.controller.planning.configmaps import ConfigMaps
from slicekit.controller.planning.endpointslices import EndpointSlices, endpoint
from slicekit.controller.planning.items import Item
from slicekit.controller.planning.shapes import Shape
from slicekit.labels import Selector

__all__ = [
    "NODE",
    "POD",
    "SERVICE",
    "Column",
    "ConfigMaps",
    "Controller",
    "EndpointSlices",
    "Item",
    "Kind",
    "Members",
    "NotReady",
    "Object",
    "Owner",
    "Polled",
    "Rule",
    "Schema",
    "Selection",
    "Selector",
    "Shape",
    "Template",
    "custom_resource",
    "endpoint",
]
