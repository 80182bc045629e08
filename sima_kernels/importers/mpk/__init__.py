"""SiMa model packs as pipelines.

`archive` finds the manifest and `manifest` validates it. `kernels` says which plans each of its
steps means, `graph` records them, and `pack` cuts that graph into stages at the MLA.
`boundary` fits those to the buffers of SiMa's runtime. `detector` extends them, with
`picture` at the camera's end and a decoder, whose heads `roles` finds, at the other.
"""

from sima_kernels.importers.mpk.pack import ModelPack, load_mpk

__all__ = ["ModelPack", "load_mpk"]
