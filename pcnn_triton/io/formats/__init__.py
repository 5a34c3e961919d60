"""A module or a folder for each format. Each is imported, with its library, when a file of it is first met."""

LAS = (".las", ".laz")
TABLES = (".xyz", ".xyzn", ".pts", ".csv", ".tsv", ".txt", ".asc")

# By extension, "module:function". The first kind of reader takes `columns`; the others' formats fix the coordinates.
READERS_OF_COLUMNS = {
    ".ply": "ply.reading:read",
    ".pcd": "pcd:read",
    **dict.fromkeys(TABLES, "text.reading:read"),
    ".npy": "arrays:read_npy",
    ".npz": "arrays:read_npz",
    ".bin": "sweeps:read",
}
READERS = {
    **dict.fromkeys(LAS, "las.reading:read"),
    **{f".{name}": f"{name}:read" for name in ("e57", "off", "obj", "stl", "glb")},
}
WRITERS = {  # each may return what it had to leave out, in words
    ".ply": "ply.writing:write",
    ".pcd": "pcd:write",
    **dict.fromkeys(LAS, "las.writing:write"),
    **dict.fromkeys((".xyz", ".csv", ".txt"), "text.writing:write"),
    ".npz": "arrays:write_npz",
}
