"""From a source to an owner's desired items. Nothing here knows how they are written."""
