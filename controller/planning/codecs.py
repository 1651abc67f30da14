"""Finding the codec for a shape, and the shape for an item."""

from collections.abc import Sequence

from slicekit.controller.kinds import ENDPOINT_SLICE
from slicekit.controller.planning.codec import Codec
from slicekit.controller.planning.configmaps import (
    ConfigMapCodec,
    ConfigMaps,
    JsonListCodec,
    JsonLists,
    SecretCodec,
    Secrets,
)
from slicekit.controller.planning.endpointslices import EndpointCodec, EndpointSlices
from slicekit.controller.planning.importedslices import ImportedCodec, ImportedSlices
from slicekit.controller.planning.items import BadItem, Defaults, Item, Slot
from slicekit.controller.planning.objects import ObjectCodec, Objects
from slicekit.controller.planning.resourceslices import DeviceCodec, ResourceSlices
from slicekit.controller.planning.shapes import Shape

_CODECS: dict[type[Shape], type[Codec]] = {
    ImportedSlices: ImportedCodec,
    EndpointSlices: EndpointCodec,
    ConfigMaps: ConfigMapCodec,
    Secrets: SecretCodec,
    JsonLists: JsonListCodec,
    Objects: ObjectCodec,
    ResourceSlices: DeviceCodec,
    Shape: Codec,
}


def codec_for(shape: Shape, max_items: int | None = None, position: int = 0) -> Codec:
    """`max_items` overrides the shape's own limit, as far as the kind allows."""
    codec = next(codec for cls, codec in _CODECS.items() if isinstance(shape, cls))
    return codec(shape, max_items, position)


class Encoder:
    """Encodes items for whichever of a controller's shapes they are meant for."""

    def __init__(self, shapes: Sequence[Shape], max_items: int | None = None) -> None:
        self.codecs = [codec_for(shape, max_items, n) for n, shape in enumerate(shapes)]
        self.parents = {
            codec.position: parent.position
            for codec in self.codecs
            for parent in self.codecs
            if parent.is_whole_object and parent.shape.kind == codec.parent_kind
        }
        """For a shape whose published names refer to objects that another makes: that other."""

    def encode(self, item: Item, defaults: Sequence[Defaults]) -> tuple[Slot, bytes]:
        """`defaults` has one for each shape. Raises BadItem."""
        if not isinstance(item, Item):
            raise BadItem(f"a source must give Item objects, not {type(item).__name__}")
        codec = self._codec_of(item)
        destination, key, data = codec.encode(item, defaults[codec.position])
        return (destination, key), data

    def _codec_of(self, item: Item) -> Codec:
        first, wanted = self.codecs[0], item.shape
        if wanted is None or wanted is first.shape.kind:
            return first
        for codec in self.codecs:
            shape = codec.shape
            if wanted is shape or wanted == shape:
                return codec
            if wanted == shape.kind and not codec.is_whole_object:
                return codec
        if isinstance(wanted, Shape):
            raise BadItem(f"an item is for {wanted.kind.plural} that are not among `children`")
        # Only `endpoint` names its kind unasked. Anything else may have been meant for a Secret.
        if wanted != ENDPOINT_SLICE:
            raise BadItem("an item's `shape` must be one of the objects in `children`")
        return first
