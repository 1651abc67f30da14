"""The public API for writing controllers. Modules that are not listed here are private."""

from slicekit.controller.api.controller import Controller
from slicekit.controller.api.owner import NotReady, Owner, Template
from slicekit.controller.api.sources import (
    DropLimit,
    Members,
    Polled,
    Put,
    Remove,
    Selection,
    Snapshot,
    Streamed,
)
from slicekit.controller.crd.constraints import Column, Rule, Schema
from slicekit.controller.crd.resources import custom_resource
from slicekit.controller.kinds import NAMESPACE, NODE, POD, SECRET, SERVICE, Kind, Object
from slicekit.controller.planning.configmaps import ConfigMaps, JsonLists, Secrets
from slicekit.controller.planning.endpointslices import EndpointSlices, endpoint
from slicekit.controller.planning.importedslices import ImportedSlices
from slicekit.controller.planning.items import Item
from slicekit.controller.planning.objects import Objects
from slicekit.controller.planning.resourceslices import ResourceSlices
from slicekit.controller.planning.shapes import Shape
from slicekit.labels import Selector

__all__ = [
    "NAMESPACE",
    "NODE",
    "POD",
    "SECRET",
    "SERVICE",
    "Column",
    "ConfigMaps",
    "Controller",
    "DropLimit",
    "EndpointSlices",
    "ImportedSlices",
    "Item",
    "JsonLists",
    "Kind",
    "Members",
    "NotReady",
    "Object",
    "Objects",
    "Owner",
    "Polled",
    "Put",
    "Remove",
    "ResourceSlices",
    "Rule",
    "Schema",
    "Secrets",
    "Selection",
    "Selector",
    "Shape",
    "Snapshot",
    "Streamed",
    "Template",
    "custom_resource",
    "endpoint",
]
