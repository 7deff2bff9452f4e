"""Tells network and FUSE file systems from local ones. On those, a map can fail at any time, and kills the process."""

import ctypes
import sys

# The values of f_type in statfs(2).
NETWORK_TYPES = {
    0x6969: "NFS",
    0x517B: "SMB",
    0xFE534D42: "SMB2",
    0xFF534D42: "CIFS",
    0x65735546: "FUSE",
    0x01021997: "9P",
    0x00C36400: "CephFS",
    0x0BD00BD0: "Lustre",
    0x47504653: "GPFS",
    0x19830326: "BeeGFS",
    0x18031977: "WEKA",
    0xAAD7AAEA: "PanFS",
    0x01161970: "GFS2",
    0x7461636F: "OCFS2",
    0x5346414F: "AFS",
    0x6B414653: "kAFS",
}

_libc = ctypes.CDLL(None)
_Statfs = ctypes.c_ulong * 32  # more room than the struct needs; f_type comes first


def is_on_network(descriptor: int) -> bool:
    status = _Statfs()
    known = sys.platform == "linux" and _libc.fstatfs(descriptor, status) == 0
    return known and status[0] & 0xFFFFFFFF in NETWORK_TYPES
