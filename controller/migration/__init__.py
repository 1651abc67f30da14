"""Turning Endpoints, hand-made slices and ExternalName Services into backends. No I/O."""
