"""An int8 network as the `weights.h` of NNoM 0.4.3, a library that runs networks on microcontrollers."""

from timlet.deploy.nnom.header import NnomExport, export_nnom

__all__ = ["NnomExport", "export_nnom"]
